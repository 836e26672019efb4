//! A bare read, and a bare copy to a topic or a file: no checksum, checkpoint, key or header.

use std::ffi::CString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::ptr;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings as sys};

use crate::Result;
use crate::payments::{WINDOW, producer_settings};

const PATIENCE: Duration = Duration::from_secs(10);

/// Prints the number of records in the window.
pub fn run(brokers: &str, topic: &str, target: Option<&str>, file: Option<&Path>) -> Result {
    let mut file = file.map(File::create).transpose()?.map(|file| BufWriter::with_capacity(256 << 10, file));
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "floor")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10")
        .set("fetch.queue.backoff.ms", "1")
        .set("fetch.max.bytes", "2097152")
        .create()?;
    let mut unfinished = consumer.fetch_metadata(Some(topic), PATIENCE)?.topics()[0].partitions().len();
    let mut starts = TopicPartitionList::new();
    starts.add_partition_range(topic, 0, unfinished as i32 - 1);
    starts.set_all_offsets(Offset::Offset(WINDOW.start))?;
    consumer.assign(&consumer.offsets_for_times(starts, PATIENCE)?)?;
    let producer: BaseProducer = producer_settings(brokers).set("enable.idempotence", "true").create()?;
    let (name, mut taken, mut count) = (CString::new(target.unwrap_or(topic))?, [ptr::null_mut(); 2_048], 0_u64);
    // SAFETY: both clients outlive the loop, each message is read before it is destroyed, and its bytes are copied.
    unsafe {
        let queue = sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        let out =
            target.map(|_| sys::rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), ptr::null_mut()));
        while unfinished > 0 {
            let length = sys::rd_kafka_consume_batch_queue(queue, 2, taken.as_mut_ptr(), taken.len());
            for &message in &taken[..usize::try_from(length)?] {
                let sys::rd_kafka_message_t { err, payload, len, key, key_len, .. } = *message;
                if err == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTITION_EOF {
                    unfinished -= 1;
                } else if WINDOW.contains(&sys::rd_kafka_message_timestamp(message, ptr::null_mut())) {
                    count += 1;
                    if let Some(file) = &mut file {
                        file.write_all(std::slice::from_raw_parts(payload.cast(), len))?;
                        file.write_all(b"\n")?;
                    }
                    out.map(|out| {
                        sys::rd_kafka_produce(
                            out,
                            -1,
                            sys::RD_KAFKA_MSG_F_COPY,
                            payload,
                            len,
                            key,
                            key_len,
                            ptr::null_mut(),
                        )
                    });
                }
                sys::rd_kafka_message_destroy(message);
            }
        }
        sys::rd_kafka_flush(producer.client().native_ptr(), 60_000);
    }
    if let Some(file) = file {
        file.into_inner()?.sync_data()?;
    }
    println!("{count}");
    std::process::exit(0)
}
