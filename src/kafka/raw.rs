//! Reading and writing records through the librdkafka calls that rdkafka does not wrap.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{BaseProducer, Producer as _};

use super::client::Consumer;
use super::publisher::{Outgoing, Receipts};

/// A queue of our own. The partitions' records are forwarded to it, so that they can be taken in batches.
pub struct Queue<'a> {
    consumer: &'a Consumer,
    queue: NonNull<sys::rd_kafka_queue_t>,
    taken: Vec<Message>,
}

impl<'a> Queue<'a> {
    pub fn new(consumer: &'a Consumer) -> Option<Self> {
        // SAFETY: the client is alive, and the borrow keeps it so for longer than the queue.
        let queue = NonNull::new(unsafe { sys::rd_kafka_queue_new(consumer.client().native_ptr()) })?;
        Some(Self { consumer, queue, taken: Vec::new() })
    }

    /// Must come before the partition is assigned.
    pub fn receive(&self, topic: &str, partition: i32) -> Option<()> {
        let topic = CString::new(topic).ok()?;
        // SAFETY: the pointers are live. Forwarding belongs to the partition, and outlasts our handle on its queue.
        unsafe {
            let client = self.consumer.client().native_ptr();
            let from = NonNull::new(sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition))?;
            sys::rd_kafka_queue_forward(from.as_ptr(), self.queue.as_ptr());
            sys::rd_kafka_queue_destroy(from.as_ptr());
        }
        Some(())
    }

    /// Up to `most` messages; it waits only while there is none. The previous ones are freed.
    pub fn take(&mut self, most: usize, wait: Duration) -> &[Message] {
        self.fill(most, Duration::ZERO);
        if self.taken.is_empty() {
            self.fill(1, wait);
        }
        &self.taken
    }

    fn fill(&mut self, most: usize, wait: Duration) {
        self.taken.clear();
        self.taken.reserve(most);
        // SAFETY: `Message` is a transparent, non-null message pointer, there is room for `most`, and librdkafka
        // says how many it wrote.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(
                self.queue.as_ptr(),
                millis(wait),
                self.taken.as_mut_ptr().cast(),
                most,
            );
            self.taken.set_len(count.max(0).cast_unsigned());
        }
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        self.taken.clear();
        // SAFETY: the queue is ours, and is not used again.
        unsafe { sys::rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

/// A record, or a partition's error.
#[repr(transparent)]
pub struct Message(NonNull<sys::rd_kafka_message_t>);

impl Message {
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message is ours until it is dropped.
        unsafe { self.0.as_ref() }
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        let error = self.fields().err;
        (error != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| error.into())
    }

    /// Equal for messages of one topic and partition, and cheaper than the topic's name.
    pub fn origin(&self) -> (usize, i32) {
        (self.fields().rkt.addr(), self.fields().partition)
    }

    pub fn topic(&self) -> &[u8] {
        match self.fields().rkt {
            topic if topic.is_null() => b"",
            // SAFETY: the message holds a reference on its topic, whose name is a C string.
            topic => unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(topic)) }.to_bytes(),
        }
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is live, and the timestamp's type need not be asked for.
        Some(unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) }).filter(|millis| *millis >= 0)
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the pointer and length are the message's own.
        unsafe { bytes(self.fields().key, self.fields().key_len) }
    }

    /// For an error, its description.
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the pointer and length are the message's own.
        unsafe { bytes(self.fields().payload, self.fields().len) }
    }

    /// Unlike rdkafka's own, this does not panic on a name that is not UTF-8.
    pub fn each_header(&self, mut visit: impl FnMut(&[u8], Option<&[u8]>)) {
        const OK: sys::rd_kafka_resp_err_t = sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let (mut headers, mut name, mut value, mut size, mut index) = (ptr::null_mut(), ptr::null(), ptr::null(), 0, 0);
        // SAFETY: the headers, names and values belong to the message, and are read only after a call that succeeded.
        unsafe {
            if sys::rd_kafka_message_headers(self.0.as_ptr(), &raw mut headers) != OK {
                return;
            }
            while sys::rd_kafka_header_get_all(headers, index, &raw mut name, &raw mut value, &raw mut size) == OK {
                visit(CStr::from_ptr(name).to_bytes(), bytes(value, size));
                index += 1;
            }
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: the message is ours, and is not used again.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// # Safety
/// `start` is null, or points at `length` bytes that live for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}

fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}

/// Records on their way out. librdkafka borrows their bytes, so dropping this waits until it is done with them;
/// `message.timeout.ms` bounds that. It must not be leaked.
pub struct Sending<'a> {
    producer: &'a BaseProducer<Receipts>,
    /// The topic of the last record, and our handle on it.
    topic: Option<(&'a str, NonNull<sys::rd_kafka_topic_t>)>,
}

impl<'a> Sending<'a> {
    pub fn new(producer: &'a BaseProducer<Receipts>) -> Self {
        Self { producer, topic: None }
    }

    fn topic(&mut self, name: &'a str) -> Option<*mut sys::rd_kafka_topic_t> {
        if self.topic.is_none_or(|(last, _)| last != name) {
            self.release_topic();
            let text = CString::new(name).ok()?;
            // SAFETY: the client is alive, and copies the name.
            let handle =
                unsafe { sys::rd_kafka_topic_new(self.producer.client().native_ptr(), text.as_ptr(), ptr::null_mut()) };
            self.topic = Some((name, NonNull::new(handle)?));
        }
        self.topic.map(|(_, handle)| handle.as_ptr())
    }

    fn release_topic(&mut self) {
        if let Some((_, handle)) = self.topic.take() {
            // SAFETY: the handle is ours, and is not used again. Queued records hold their own.
            unsafe { sys::rd_kafka_topic_destroy(handle.as_ptr()) }
        }
    }

    /// Unlike rdkafka's own call, this takes header names that are not UTF-8.
    pub fn send<'h>(
        &mut self,
        outgoing: &Outgoing<'a>,
        timestamp: i64,
        headers: impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)>,
        number: usize,
    ) -> Result<(), RDKafkaErrorCode> {
        use sys::{rd_kafka_vtype_t as Kind, rd_kafka_vu_s__bindgen_ty_1 as Value};
        let span = |bytes: Option<&[u8]>| sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 {
            ptr: bytes.map_or(ptr::null_mut(), |bytes| bytes.as_ptr().cast_mut().cast()),
            size: bytes.map_or(0, <[u8]>::len),
        };
        let topic = self.topic(outgoing.topic).ok_or(RDKafkaErrorCode::InvalidTopic)?;
        // SAFETY: the value outlives `self`, and librdkafka copies everything else. It takes the header list if it
        // succeeds; otherwise the list and the error are ours to free. The opaque value is `Receipts`' `usize`.
        unsafe {
            let list = sys::rd_kafka_headers_new(2);
            for (name, value) in headers {
                let value = span(value);
                sys::rd_kafka_header_add(
                    list,
                    name.as_ptr().cast(),
                    name.len().cast_signed(),
                    value.ptr,
                    value.size.cast_signed(),
                );
            }
            let fields = [
                sys::rd_kafka_vu_t { vtype: Kind::RD_KAFKA_VTYPE_RKT, u: Value { rkt: topic } },
                sys::rd_kafka_vu_t {
                    vtype: Kind::RD_KAFKA_VTYPE_PARTITION,
                    u: Value { i32_: outgoing.partition.unwrap_or(-1) },
                },
                sys::rd_kafka_vu_t { vtype: Kind::RD_KAFKA_VTYPE_KEY, u: Value { mem: span(outgoing.record.key) } },
                sys::rd_kafka_vu_t { vtype: Kind::RD_KAFKA_VTYPE_VALUE, u: Value { mem: span(outgoing.record.value) } },
                sys::rd_kafka_vu_t { vtype: Kind::RD_KAFKA_VTYPE_TIMESTAMP, u: Value { i64_: timestamp } },
                sys::rd_kafka_vu_t {
                    vtype: Kind::RD_KAFKA_VTYPE_OPAQUE,
                    u: Value { ptr: ptr::without_provenance_mut(number) },
                },
                sys::rd_kafka_vu_t { vtype: Kind::RD_KAFKA_VTYPE_HEADERS, u: Value { headers: list } },
            ];
            let error = sys::rd_kafka_produceva(self.producer.client().native_ptr(), fields.as_ptr(), fields.len());
            if error.is_null() {
                return Ok(());
            }
            let code = sys::rd_kafka_error_code(error);
            sys::rd_kafka_error_destroy(error);
            sys::rd_kafka_headers_destroy(list);
            Err(code.into())
        }
    }
}

impl Drop for Sending<'_> {
    /// Unlike rdkafka's own flush, librdkafka's returns at the last answer.
    fn drop(&mut self) {
        // SAFETY: the client is alive.
        while unsafe { sys::rd_kafka_flush(self.producer.client().native_ptr(), 20) }
            != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
        {
            (0..64).for_each(|_| self.producer.poll(Duration::ZERO));
        }
        self.release_topic();
    }
}

/// Whether a record that failed may have reached the log nonetheless.
pub fn may_be_written(message: &BorrowedMessage<'_>) -> bool {
    // SAFETY: the message is live.
    unsafe {
        sys::rd_kafka_message_status(message.ptr()) != sys::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED
    }
}
