//! `sink.success`, for services that answer 200 and say no in the body.

use reqwest::StatusCode;
use reqwest::header::HeaderMap;

use crate::payload::{Encoding, Format};
use crate::record::{Cell, Compiled, Decoder, Kind, Record, Row, Scratch, Selector};

pub struct Success {
    decoder: Decoder,
    condition: Compiled,
}

impl Success {
    /// The body is JSON if the condition looks into it, and otherwise text.
    pub fn new(condition: &Selector) -> Self {
        let body = Encoding {
            format: if condition.needs_value_fields() { Format::Json } else { Format::Text },
            schemas: None,
        };
        let mut decoder = Decoder::new(&body, &body);
        Self { condition: decoder.compile(condition), decoder }
    }

    pub fn holds(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Result<bool, String> {
        let mut row = Vec::new();
        headers
            .iter()
            .flat_map(|(name, value)| [name.as_ref(), value.as_bytes()])
            .for_each(|bytes| Cell::new(Kind::Bytes, bytes).push(&mut row));
        let response =
            Record { offset: status.as_u16().into(), value: Some(body), headers: Row::new(&row), ..Record::default() };
        self.decoder.decode(response, &mut Scratch::default()).test(&self.condition)
    }
}
