//! Finds the few parts of a JSON document that a job names, in one pass and without building the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::selector::Step;

/// Java's parsers stop here too.
const MOST_DEPTH: usize = 1_000;

/// Where each wanted part lies in the document, by slot; empty if it is absent.
pub type Spans = Vec<Range<usize>>;

/// The wanted paths, as a tree. Slot 0 is the whole document.
#[derive(Debug, Clone)]
pub struct Paths {
    children: Vec<Vec<(Step, usize)>>,
}

impl Default for Paths {
    fn default() -> Self {
        Self { children: vec![Vec::new()] }
    }
}

impl Paths {
    /// Adds a path and returns its slot.
    pub fn add(&mut self, steps: &[Step]) -> usize {
        steps.iter().fold(0, |parent, step| match self.children[parent].iter().find(|(known, _)| known == step) {
            Some((_, slot)) => *slot,
            None => {
                let slot = self.children.len();
                self.children.push(Vec::new());
                self.children[parent].push((step.clone(), slot));
                slot
            }
        })
    }

    /// Whether some path starts with this field.
    pub fn starts_with(&self, name: &str) -> bool {
        self.children[0].iter().any(|(step, _)| matches!(step, Step::Field(field) if field == name))
    }

    /// Checks the whole document, and notes where each path leads.
    pub fn find(&self, document: &str, spans: &mut Spans) -> serde_json::Result<()> {
        spans.clear();
        spans.resize(self.children.len(), 0..0);
        let text = document.trim_start_matches('\u{feff}').trim_ascii();
        if text.len() > MOST_DEPTH && is_too_deep(text.as_bytes()) {
            return Err(serde::de::Error::custom("it is nested deeper than 1,000 levels"));
        }
        let mut walk = Walk { paths: self, document, spans, slot: 0 };
        walk.note(0, text);
        if !text.starts_with(['{', '[']) || self.children[0].is_empty() {
            return serde_json::from_str::<IgnoredAny>(text).map(drop);
        }
        walk.descend(0, text)
    }
}

fn is_too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json).nth(MOST_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    json.iter().any(|byte| {
        match byte {
            _ if std::mem::take(&mut escaped) => {}
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MOST_DEPTH
    })
}

/// Whether two documents hold one value, however a database respelt it. Numbers are compared by their digits.
pub fn same(a: &[u8], b: &[u8]) -> bool {
    fn both<'a, T: serde::Deserialize<'a>>(a: &'a [u8], b: &'a [u8]) -> Option<(T, T)> {
        serde_json::from_slice(a).ok().zip(serde_json::from_slice(b).ok())
    }
    let same_part = |a: &RawValue, b: &RawValue| same(a.get().as_bytes(), b.get().as_bytes());
    match a.first() {
        _ if a == b => true,
        Some(b'{') => both::<BTreeMap<String, &RawValue>>(a, b)
            .is_some_and(|(a, b)| a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same_part(a, b))),
        Some(b'[') => both::<Vec<&RawValue>>(a, b)
            .is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_part(a, b))),
        Some(b'"') => both::<String>(a, b).is_some_and(|(a, b)| a == b),
        _ => super::number::equal(a, b),
    }
}

struct Walk<'a> {
    paths: &'a Paths,
    document: &'a str,
    spans: &'a mut Spans,
    slot: usize,
}

impl Walk<'_> {
    fn note(&mut self, slot: usize, part: &str) {
        let start = part.as_ptr().addr() - self.document.as_ptr().addr();
        self.spans[slot] = start..start + part.len();
    }

    fn descend(&mut self, slot: usize, part: &str) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(part);
        parser.deserialize_any(Walk { paths: self.paths, document: self.document, spans: self.spans, slot })?;
        parser.end()
    }

    fn forget_below(&mut self, slot: usize) {
        for &(_, child) in &self.paths.children[slot] {
            self.spans[child] = 0..0;
            self.forget_below(child);
        }
    }

    fn take<E: serde::de::Error>(&mut self, slot: usize, part: &RawValue) -> Result<(), E> {
        let part = part.get();
        self.note(slot, part);
        if self.paths.children[slot].is_empty() {
            return Ok(());
        }
        // Of a repeated field the last counts, as in Java's and Python's parsers.
        self.forget_below(slot);
        if part.starts_with(['{', '[']) { self.descend(slot, part).map_err(E::custom) } else { Ok(()) }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(slot) = map.next_key_seed(FieldSlot(&self.paths.children[self.slot]))? {
            match slot {
                Some(slot) => self.take(slot, map.next_value()?)?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            if let Some(&(_, slot)) =
                self.paths.children[self.slot].iter().find(|(step, _)| *step == Step::Index(index))
            {
                self.take(slot, item)?;
            }
            index += 1;
        }
        Ok(())
    }
}

/// Reads a field's name as the slot that wants it.
struct FieldSlot<'a>(&'a [(Step, usize)]);

impl<'de> DeserializeSeed<'de> for FieldSlot<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for FieldSlot<'_> {
    type Value = Option<usize>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a field name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().find(|(step, _)| matches!(step, Step::Field(wanted) if wanted == name)).map(|(_, slot)| *slot))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find<'a>(document: &'a str, steps: &[Step]) -> Option<&'a str> {
        let (mut paths, mut spans) = (Paths::default(), Spans::new());
        let slot = paths.add(steps);
        paths.find(document, &mut spans).ok().map(|()| &document[spans[slot].clone()])
    }

    #[test]
    fn parts_keep_their_exact_text() {
        let path = [Step::Field("a".into()), Step::Index(1), Step::Field("b".into())];
        assert_eq!(find("\u{feff} {\"\\u0061\": [0, {\"b\": 1.10}]}\n", &path), Some("1.10"));
        assert_eq!(find(r#"{"a": [0, {"b": 1}], "a": 5}"#, &path), Some(""));
        assert_eq!(find("7", &path), Some(""));
        assert_eq!(find(r#"{"a": 1} x"#, &path), None);
        assert_eq!(find("", &path), None);
    }

    #[test]
    fn nesting_is_limited_and_brackets_in_strings_are_not_nesting() {
        let nested = |depth| {
            format!("{{\"text\": \"\\\"{0}\", \"deep\": {0}{1}, \"a\": 1}}", "[".repeat(depth), "]".repeat(depth))
        };
        assert_eq!(find(&nested(999), &[Step::Field("a".into())]), Some("1"));
        assert_eq!(find(&nested(1_000), &[Step::Field("a".into())]), None);
        assert!(same(nested(999).as_bytes(), nested(999).replace("[]", "[ ]").as_bytes()));
    }

    #[test]
    fn documents_differ_in_any_digit() {
        assert!(same(br#"{"a":[1e2,"\u00e9"],"b":null}"#, "{\"b\": null, \"a\": [100, \"é\"]}".as_bytes()));
        assert!(!same(b"[20230512140000000001]", b"[20230512140000000002]"));
    }
}
