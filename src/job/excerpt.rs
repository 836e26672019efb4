//! The line of a job file that an error points at, without its secrets.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use regex_lite::{Captures, Regex};

use crate::error::Place;

/// The second group of each pattern is the secret.
const URL_PASSWORD: [&str; 4] = [
    r#"(https?://[^/\s"']*/)([^\s"']*)"#,
    r"(://[^:/\s]*:)(.*)@",
    r"(\w:)([^/].*)@",
    r#"(?i)([?&;]\w*(?:password|pwd|key|sig|signature)=)([^&"\s]*)"#,
];
const NAMED_SECRET: [&str; 1] = [
    r#"(?i)((?:pass|pasw|pwd|sasl|secret|token|jaas|pem|oauthbearer|credential|authorization|cookie|api.?key)[\w."']*\s*[=:\s])(.*)"#,
];

/// Stars in place of secrets, byte for byte, so that spans still fit.
fn masked(text: &str, patterns: &[&str]) -> String {
    patterns.iter().filter_map(|pattern| Regex::new(pattern).ok()).fold(text.to_owned(), |text, pattern| {
        let stars = |found: &Captures<'_>| {
            format!("{}{}{}", &found[1], "*".repeat(found[2].len()), &found[0][found[1].len() + found[2].len()..])
        };
        pattern.replace_all(&text, stars).into_owned()
    })
}

pub fn without_passwords(text: &str) -> String {
    masked(text, &URL_PASSWORD)
}

pub fn place(path: &Path, text: &str, span: Range<usize>) -> Option<Place> {
    let before = text.get(..span.start).filter(|_| span != (0..0))?;
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let shown = masked(&without_passwords(text[start..].lines().next().unwrap_or_default()), &NAMED_SECRET);
    let (line, file) = (before.matches('\n').count() + 1, path.display().to_string());
    let underlined =
        shown.floor_char_boundary(span.start - start)..shown.floor_char_boundary(span.end.saturating_sub(start));
    let snippet =
        Snippet::source(&shown).path(&file).line_start(line).annotation(AnnotationKind::Primary.span(underlined));
    let excerpt = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
    Some(Place { file, line, excerpt })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_shows_no_password() {
        for line in [
            "ur = \"postgres://app:s3cret@db/ledger\"",
            "url = \"postgres://app:/s3cret é@x@db/ledger",
            "url = 'mysql://db/ledger?user=app&password=s3cret'",
            "properties = { \"sasl.password\" = \"s3cret\", x }",
            "sasl.password: s3cret",
        ] {
            let excerpt = place(Path::new("job.toml"), line, 1..line.len()).unwrap().excerpt;
            assert!(excerpt.contains("***") && !excerpt.contains("s3cret"), "{excerpt}");
        }
    }
}
