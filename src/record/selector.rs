//! Selectors: the paths, constants and expressions by which a job names a record's parts.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::expression::{Expression, Purpose};
use super::{Cell, Kind, number};
use crate::error::{Error, Result};
use crate::words;

/// Column or parameter names, each with its selector, in the order written.
pub(crate) type Mapping = IndexMap<String, Selector>;

/// Bounds the recursion that follows a path.
const MOST_STEPS: usize = 64;
pub(super) const ROOTS: [&str; 7] = ["value", "key", "headers", "topic", "partition", "offset", "timestamp"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Step {
    Field(String),
    Index(usize),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Target {
    Value(Vec<Step>),
    Key(Vec<Step>),
    Header(String),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Constant(Kind, String),
    Computed(Arc<Expression>),
}

#[derive(Debug, Clone)]
pub(crate) struct Selector {
    pub target: Target,
    /// Written `value.?note`: no record need have it.
    pub optional: bool,
    written: String,
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.target == other.target
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.written)
    }
}

impl Selector {
    pub fn parse(written: &str) -> Result<Self> {
        let text = written.trim();
        let mut optional = false;
        let target = match (constant(text), path(text, &mut optional)) {
            (Some(constant), _) => constant,
            (_, Some((root, steps))) => Self::from_path(root, steps, text)?.target,
            _ => return Self::condition(text, Purpose::Selector),
        };
        Ok(Self { target, optional, written: text.to_owned() })
    }

    /// CEL, whatever it looks like.
    pub fn condition(text: &str, purpose: Purpose) -> Result<Self> {
        let target = Target::Computed(Arc::new(Expression::parse(text.trim(), purpose)?));
        Ok(Self { target, optional: false, written: text.trim().to_owned() })
    }

    pub(super) fn from_path(root: &str, steps: Vec<Step>, written: &str) -> Result<Self> {
        let refuse =
            |why: &str, remedy: String| Err(Error::job(format!("`{}` {why}", words::clipped(written, 80)), remedy));
        let target = match (root, steps.as_slice()) {
            _ if steps.len() > MOST_STEPS => {
                return refuse("is too deep", format!("A path has at most {MOST_STEPS} steps."));
            }
            ("value", _) => Target::Value(steps),
            ("key", _) => Target::Key(steps),
            ("headers", [Step::Field(name)]) => Target::Header(name.clone()),
            ("headers", _) => return refuse("must name one header", "Write headers.name or headers[\"x-id\"].".into()),
            ("topic", []) => Target::Topic,
            ("partition", []) => Target::Partition,
            ("offset", []) => Target::Offset,
            ("timestamp", []) => Target::Timestamp,
            _ => return refuse("reaches into something that has no fields", "Remove what follows its name.".into()),
        };
        Ok(Self { target, optional: false, written: written.to_owned() })
    }

    pub fn constant(kind: Kind, text: &str) -> Self {
        Self { target: Target::Constant(kind, text.to_owned()), optional: false, written: format!("'{text}'") }
    }

    pub fn as_constant(&self) -> Option<Cell<'_>> {
        match &self.target {
            Target::Constant(kind, text) => Some(Cell::new(*kind, text)),
            _ => None,
        }
    }

    /// Whether it, or a path in its expression, fits.
    fn reads(&self, fits: fn(&Target) -> bool) -> bool {
        match &self.target {
            Target::Computed(expression) => expression.inputs.iter().any(|input| fits(&input.path.target)),
            target => fits(target),
        }
    }

    pub fn reads_value(&self) -> bool {
        self.reads(|target| matches!(target, Target::Value(_)))
    }

    pub fn reads_offset(&self) -> bool {
        self.reads(|target| *target == Target::Offset)
    }

    pub fn reads_topic(&self) -> bool {
        self.reads(|target| *target == Target::Topic)
    }

    pub fn needs_value_fields(&self) -> bool {
        self.reads(|target| matches!(target, Target::Value(steps) if !steps.is_empty()))
    }

    pub fn needs_key_fields(&self) -> bool {
        self.reads(|target| matches!(target, Target::Key(steps) if !steps.is_empty()))
    }
}

fn constant(text: &str) -> Option<Target> {
    match text {
        "null" => Some(Target::Constant(Kind::Null, String::new())),
        "true" | "false" => Some(Target::Constant(Kind::Bool, text.to_owned())),
        _ if number::plain(text.as_bytes()).is_some() => Some(Target::Constant(Kind::Number, text.to_owned())),
        _ => quoted(text).filter(|(_, rest)| rest.is_empty()).map(|(text, _)| Target::Constant(Kind::Text, text)),
    }
}

/// A string in either kind of quotes, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let quote = characters.next().filter(|first| matches!(first, '\'' | '"'))?;
    let mut content = String::new();
    loop {
        content.push(match characters.next()? {
            '\\' => match characters.next()? {
                'n' => '\n',
                't' => '\t',
                escaped @ ('\\' | '\'' | '"') => escaped,
                _ => return None,
            },
            character if character == quote => return Some((content, characters.as_str())),
            character => character,
        });
    }
}

fn name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|character: char| !character.is_alphanumeric() && character != '_').unwrap_or(text.len()))
}

fn step<'a>(text: &'a str, optional: &mut bool) -> Option<(Step, &'a str)> {
    let (opener, rest) = text.split_at_checked(1)?;
    *optional |= rest.starts_with('?');
    let rest = rest.strip_prefix('?').unwrap_or(rest);
    let (word, after_word) = name(rest);
    match (opener, quoted(rest)) {
        (".", _) if !word.is_empty() => Some((Step::Field(word.to_owned()), after_word)),
        ("[", Some((field, rest))) => Some((Step::Field(field), rest.strip_prefix(']')?)),
        ("[", None) => Some((Step::Index(word.parse().ok()?), after_word.strip_prefix(']')?)),
        _ => None,
    }
}

/// The root and the steps, if the text is nothing but a path.
fn path<'a>(text: &'a str, optional: &mut bool) -> Option<(&'a str, Vec<Step>)> {
    let ((root, mut rest), mut steps) = (name(text), Vec::new());
    while !rest.is_empty() {
        let (step, after) = step(rest, optional)?;
        steps.push(step);
        rest = after;
    }
    ROOTS.contains(&root).then_some((root, steps))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn target(text: &str) -> Option<Target> {
        Selector::parse(text).ok().map(|selector| selector.target)
    }

    #[test]
    fn paths_and_constants() {
        let field = |name: &str| Step::Field(name.into());
        assert_eq!(target("value.a.?b[0]"), Some(Target::Value(vec![field("a"), field("b"), Step::Index(0)])));
        assert_eq!(target("headers[\"x-id\"]"), Some(Target::Header("x-id".into())));
        assert_eq!(target("'it\\'s'"), Some(Target::Constant(Kind::Text, "it's".into())));
        for wrong in ["", "DONE", "value.", "value.x-id", "headers", "offset.a", "f(value)"] {
            assert_eq!(target(wrong), None, "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_field_name_can_be_quoted(name in ".{0,12}") {
            let written = format!("key['{}']", name.replace('\\', "\\\\").replace('\'', "\\'"));
            prop_assert_eq!(target(&written), Some(Target::Key(vec![Step::Field(name)])));
        }

        #[test]
        fn what_parses_prints_as_itself(text in "(value|key|headers|'|)[.\\[\\]?'\"\\\\a0é ]{0,8}") {
            if let Ok(selector) = Selector::parse(&text) {
                prop_assert_eq!(target(&selector.to_string()), Some(selector.target));
            }
        }
    }
}
