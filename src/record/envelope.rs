//! A record as one line of JSON, with nothing lost.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Record;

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

/// A string if the bytes are UTF-8, `{"base64": ...}` if not, or null.
pub fn write_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    let Some(bytes) = bytes else { return out.extend_from_slice(b"null") };
    match str::from_utf8(bytes) {
        // Writing a string to memory cannot fail.
        Ok(text) => drop(serde_json::to_writer(out, text)),
        Err(_) => out.extend_from_slice(format!("{{\"base64\":\"{}\"}}", BASE64_STANDARD.encode(bytes)).as_bytes()),
    }
}
