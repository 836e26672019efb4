//! The admin requests that rdkafka does not wrap.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{self, NonNull};

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use sys::rd_kafka_admin_op_t as Operation;

use super::Stretch;
use super::client::REQUEST_TIMEOUT;

pub struct TopicFacts {
    /// Tells a topic from an earlier one of the same name; all zeros on brokers before 2.8.
    pub id: String,
    /// Also if the broker does not say.
    pub may_write: bool,
}

/// A live member of a group.
pub(crate) struct Member {
    pub id: String,
    pub host: String,
    pub partitions: Vec<Stretch>,
}

fn failure(code: impl Into<Code>) -> KafkaError {
    KafkaError::AdminOp(code.into())
}

fn c_name(name: &str) -> KafkaResult<CString> {
    CString::new(name).map_err(|_| failure(Code::InvalidArgument))
}

/// # Safety
/// `text` is null or a live C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `get` gives null, or as many live items as it counts.
unsafe fn items<'a, T>(get: impl FnOnce(*mut usize) -> *const T) -> &'a [T] {
    let mut count = 0;
    let start = get(&raw mut count);
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// # Safety
/// `error` is null or live.
unsafe fn check(error: *const sys::rd_kafka_error_t) -> KafkaResult<()> {
    // SAFETY: as the caller promises.
    if error.is_null() { Ok(()) } else { Err(failure(unsafe { sys::rd_kafka_error_code(error) })) }
}

/// Each as an empty stretch at its offset.
///
/// # Safety
/// `list` is null or live.
unsafe fn partitions(list: *const sys::rd_kafka_topic_partition_list_t) -> KafkaResult<Vec<Stretch>> {
    // SAFETY: as the caller promises; a list holds `cnt` elements.
    unsafe {
        let Some(list) = list.as_ref().filter(|list| list.cnt > 0) else { return Ok(Vec::new()) };
        let stretch = |element: &sys::rd_kafka_topic_partition_t| match element.err.into() {
            Code::NoError => Ok(Stretch::new(&text(element.topic), element.partition, element.offset..element.offset)),
            code => Err(failure(code)),
        };
        std::slice::from_raw_parts(list.elems, list.cnt as usize).iter().map(stretch).collect()
    }
}

/// # Safety
/// The results are live.
unsafe fn group_result(results: &[*const sys::rd_kafka_group_result_t]) -> KafkaResult<Vec<Stretch>> {
    let group = *results.first().ok_or(failure(Code::BadMessage))?;
    // SAFETY: as the caller promises.
    unsafe {
        check(sys::rd_kafka_group_result_error(group))
            .and_then(|()| partitions(sys::rd_kafka_group_result_partitions(group)))
    }
}

/// Sends one request, and lets `read` see its answer if that is no error.
fn request<T>(
    client: &Client<impl ClientContext>,
    operation: Operation,
    send: impl FnOnce(*mut sys::rd_kafka_t, *mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    read: impl FnOnce(*mut sys::rd_kafka_event_t) -> KafkaResult<T>,
) -> KafkaResult<T> {
    // SAFETY: the client is alive. The options, the queue and the event are ours, and are destroyed after their last use.
    unsafe {
        let client = client.native_ptr();
        let (options, queue) = (sys::rd_kafka_AdminOptions_new(client, operation), sys::rd_kafka_queue_new(client));
        send(client, options, queue);
        sys::rd_kafka_AdminOptions_destroy(options);
        let event = NonNull::new(sys::rd_kafka_queue_poll(queue, 2 * REQUEST_TIMEOUT.as_millis() as i32));
        sys::rd_kafka_queue_destroy(queue);
        let event = event.ok_or(failure(Code::OperationTimedOut))?.as_ptr();
        let answer = match Code::from(sys::rd_kafka_event_error(event)) {
            Code::NoError => read(event),
            code => Err(failure(code)),
        };
        sys::rd_kafka_event_destroy(event);
        answer
    }
}

pub fn describe_topic(client: &Client<impl ClientContext>, topic: &str) -> KafkaResult<TopicFacts> {
    // Any broker knows it, so this asks one that has just answered rather than wait for the controller.
    let (broker, name) = (client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?.orig_broker_id(), c_name(topic)?);
    // SAFETY: the request copies the name, and the answer is read while its event lives.
    unsafe {
        let send = |client, options, queue| {
            let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            sys::rd_kafka_DescribeTopics(client, topics, options, queue);
            sys::rd_kafka_TopicCollection_destroy(topics);
        };
        request(client, Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, send, |event| {
            let result = sys::rd_kafka_event_DescribeTopics_result(event);
            let topic = *items(|count| sys::rd_kafka_DescribeTopics_result_topics(result, count))
                .first()
                .ok_or(failure(Code::UnknownTopic))?;
            check(sys::rd_kafka_TopicDescription_error(topic))?;
            let id = sys::rd_kafka_TopicDescription_topic_id(topic);
            let rights = items(|count| sys::rd_kafka_TopicDescription_authorized_operations(topic, count));
            Ok(TopicFacts {
                id: format!(
                    "{:016x}{:016x}",
                    sys::rd_kafka_Uuid_most_significant_bits(id),
                    sys::rd_kafka_Uuid_least_significant_bits(id)
                ),
                may_write: rights.is_empty()
                    || rights.contains(&sys::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE),
            })
        })
    }
}

/// Under either group protocol; rdkafka's own list shows a live group of the newer one as dead.
pub fn members(client: &Client<impl ClientContext>, group: &str) -> KafkaResult<Vec<Member>> {
    let name = c_name(group)?;
    // SAFETY: the request copies the name, and the answer is read while its event lives.
    unsafe {
        let send = |client, options: *mut _, queue| {
            sys::rd_kafka_DescribeConsumerGroups(client, [name.as_ptr()].as_mut_ptr(), 1, options, queue)
        };
        request(client, Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, send, |event| {
            let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event);
            let group = *items(|count| sys::rd_kafka_DescribeConsumerGroups_result_groups(result, count))
                .first()
                .ok_or(failure(Code::BadMessage))?;
            match check(sys::rd_kafka_ConsumerGroupDescription_error(group)) {
                Err(KafkaError::AdminOp(Code::GroupIdNotFound)) => return Ok(Vec::new()),
                checked => checked?,
            }
            let member = |index| {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                Member {
                    id: text(sys::rd_kafka_MemberDescription_consumer_id(member)),
                    host: text(sys::rd_kafka_MemberDescription_host(member)),
                    partitions: partitions(sys::rd_kafka_MemberAssignment_partitions(
                        sys::rd_kafka_MemberDescription_assignment(member),
                    ))
                    .unwrap_or_default(),
                }
            };
            Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(group)).map(member).collect())
        })
    }
}

/// Every offset that the group has committed, each as an empty stretch.
pub fn committed(client: &Client<impl ClientContext>, group: &str) -> KafkaResult<Vec<Stretch>> {
    let name = c_name(group)?;
    // SAFETY: the request copies the question, and the answer is read while its event lives.
    unsafe {
        let send = |client, options: *mut _, queue| {
            let mut question = sys::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
            sys::rd_kafka_ListConsumerGroupOffsets(client, &raw mut question, 1, options, queue);
            sys::rd_kafka_ListConsumerGroupOffsets_destroy(question);
        };
        request(client, Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS, send, |event| {
            let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(event);
            let offsets =
                group_result(items(|count| sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, count)))?;
            Ok(offsets.into_iter().filter(|at| at.offsets.start >= 0).collect())
        })
    }
}

/// Commits for a group that has no member.
pub fn commit(client: &Client<impl ClientContext>, group: &str, offsets: &TopicPartitionList) -> KafkaResult<()> {
    let name = c_name(group)?;
    // SAFETY: the request copies the offsets, and the answer is read while its event lives.
    unsafe {
        let send = |client, options: *mut _, queue| {
            let mut change = sys::rd_kafka_AlterConsumerGroupOffsets_new(name.as_ptr(), offsets.ptr());
            sys::rd_kafka_AlterConsumerGroupOffsets(client, &raw mut change, 1, options, queue);
            sys::rd_kafka_AlterConsumerGroupOffsets_destroy(change);
        };
        request(client, Operation::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS, send, |event| {
            let result = sys::rd_kafka_event_AlterConsumerGroupOffsets_result(event);
            group_result(items(|count| sys::rd_kafka_AlterConsumerGroupOffsets_result_groups(result, count))).map(drop)
        })
    }
}
