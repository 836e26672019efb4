//! A record as one line of JSON, with nothing lost.

use super::Record;
use crate::payload::write_bytes;

/// Appends the envelope, without a newline.
pub fn write(record: &Record<'_>, out: &mut Vec<u8>) {
    let (mut partition, mut offset, mut millis) = (itoa::Buffer::new(), itoa::Buffer::new(), itoa::Buffer::new());
    let (partition, offset) = (partition.format(record.partition), offset.format(record.offset));
    let timestamp = record.timestamp.map_or("null", |timestamp| millis.format(timestamp));
    // Kafka allows nothing in a topic's name that JSON would escape.
    let head = [
        ["{\"id\":\"", record.topic, ":", partition, ":", offset],
        ["\",\"topic\":\"", record.topic, "\",\"partition\":", partition, ",\"offset\":", offset],
    ];
    for piece in head.as_flattened().iter().chain(&[",\"timestamp\":", timestamp, ",\"headers\":["]) {
        out.extend_from_slice(piece.as_bytes());
    }
    for (index, (name, value)) in record.headers().enumerate() {
        out.extend_from_slice(if index == 0 { b"[" } else { b",[" });
        write_bytes(Some(name), out);
        out.push(b',');
        write_bytes(value, out);
        out.push(b']');
    }
    out.extend_from_slice(b"],\"key\":");
    write_bytes(record.key, out);
    out.extend_from_slice(b",\"value\":");
    write_bytes(record.value, out);
    out.push(b'}');
}
