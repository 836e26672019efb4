//! A user's SQL statement with `:named` parameters.
//!
//! Values are spliced in as literals, so this lexer and the server must agree on what is inside quotes. Whatever a
//! server setting could read in two ways is refused, and comments are dropped.

use super::{Engine, Sql};
use crate::error::{Error, Result};
use crate::record::Row;
use crate::words;

const VERBS: [&str; 8] = ["insert", "update", "delete", "merge", "replace", "with", "select", "call"];

/// Where a parameter stands, which decides how a number is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Alone on the right of a comparison or assignment, or alone in a VALUES or IN list.
    ByColumn,
    /// Next to `+`, `-`, `*`, `/` or `%`.
    Arithmetic,
    Elsewhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    Space,
    Word(&'a str),
    Quoted(&'a str),
    Parameter(&'a str),
    Mark(&'a str),
}

impl Token<'_> {
    fn is(&self, wanted: &[&str]) -> bool {
        matches!(self, Self::Word(text) | Self::Mark(text) if wanted.iter().any(|word| word.eq_ignore_ascii_case(text)))
    }

    /// A keyword or a name, in lower case and without quotes.
    fn name(&self) -> Option<String> {
        match self {
            Self::Word(word) => Some(word.to_lowercase()),
            Self::Quoted(text) if !text.starts_with(['\'', '$']) => Some(text[1..text.len() - 1].to_lowercase()),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Template {
    /// Each parameter, by its index among the job's, after the text that leads up to it.
    pieces: Vec<(String, usize, Placement)>,
    tail: String,
    /// Every keyword and name, in lower case.
    pub names: Vec<String>,
}

impl Template {
    pub fn parse(text: &str, engine: Engine, parameters: &[&str]) -> Result<Self> {
        let mut tokens = tokens(text, engine)?;
        while tokens.last().is_some_and(|last| *last == Token::Space || last.is(&[";"])) {
            tokens.pop();
        }
        let solid: Vec<_> = tokens.iter().copied().filter(|token| *token != Token::Space).collect();
        if solid.iter().any(|token| token.is(&[";"])) {
            return Err(Error::job("this holds more than one statement", "Give each its own entry in `statements`."));
        }
        if !solid.first().is_some_and(|first| first.is(&VERBS)) {
            let remedy = format!(
                "Start it with one of {}. kreplay opens and commits the transaction.",
                VERBS.join(", ").to_uppercase()
            );
            return Err(Error::job("this is not a statement that can run inside kreplay's transaction", remedy));
        }
        let mut placements = placements(&solid).into_iter();
        let (mut pieces, mut tail) = (Vec::new(), String::new());
        for token in tokens {
            match token {
                Token::Space => tail.push(' '),
                Token::Word(text) | Token::Quoted(text) | Token::Mark(text) => tail.push_str(text),
                Token::Parameter(name) => {
                    let index = parameters.iter().position(|known| *known == name).ok_or_else(|| {
                        let guess = words::did_you_mean(name, parameters.iter().copied());
                        Error::job(
                            format!("`:{name}` is not in `sink.params`"),
                            format!("{guess}Add it, as in {name} = \"value.{name}\"."),
                        )
                    })?;
                    pieces.push((std::mem::take(&mut tail), index, placements.next().unwrap_or(Placement::Elsewhere)));
                }
            }
        }
        Ok(Self { pieces, tail, names: solid.iter().filter_map(Token::name).collect() })
    }

    pub fn uses(&self, parameter: usize) -> bool {
        self.pieces.iter().any(|(_, index, _)| *index == parameter)
    }

    pub fn is_call(&self) -> bool {
        self.names.first().is_some_and(|verb| verb == "call")
    }

    /// Whether the table is among the `reach` names after this keyword, which leaves room for its schema's.
    fn follows(&self, keyword: &str, reach: usize, table: &str) -> bool {
        let table = super::catalog::split_name(table).1.to_lowercase();
        (0..self.names.len())
            .any(|at| self.names[at] == keyword && self.names[at + 1..].iter().take(reach).any(|name| *name == table))
    }

    pub fn inserts(&self, table: &str) -> bool {
        self.follows("into", 2, table)
    }

    pub fn deletes(&self, table: &str) -> bool {
        self.follows("delete", 3, table)
    }

    /// MySQL counts a row that an upsert changes twice.
    pub fn is_mysql_upsert(&self) -> bool {
        self.names.first().is_some_and(|verb| verb == "replace")
            || self.names.windows(2).any(|pair| pair == ["duplicate", "key"])
    }

    /// Whether it may change rows of this table that were there before: by UPDATE, or by an upsert.
    pub fn updates(&self, table: &str) -> bool {
        let table = super::catalog::split_name(table).1.to_lowercase();
        let names = &self.names;
        let targets = |at: usize, ends: &[&str]| {
            names[at..].iter().take_while(|name| !ends.contains(&name.as_str())).any(|name| *name == table)
        };
        (0..names.len()).any(|at| {
            let is_upsert = at > 0 && matches!(names[at - 1].as_str(), "do" | "key" | "then" | "or");
            match names[at].as_str() {
                "update" if at > 0 && names[at - 1] == "for" => false,
                "update" | "replace" if is_upsert || at == 0 && names[at] == "replace" => {
                    targets(0, &["values", "select", "using", "set"])
                }
                "update" => targets(at, &["set"]),
                _ => false,
            }
        })
    }

    pub fn render(&self, values: Row<'_>, sql: &mut Sql) {
        for (text, index, placement) in &self.pieces {
            sql.push(text).parameter(values.cell(*index), *placement);
        }
        sql.push(&self.tail);
    }
}

fn placements(tokens: &[Token<'_>]) -> Vec<Placement> {
    const ARITHMETIC: [&str; 5] = ["+", "-", "*", "/", "%"];
    let (mut placements, mut lists, mut closed_a_list) = (Vec::new(), Vec::new(), false);
    let at = |index: Option<usize>| index.and_then(|index| tokens.get(index)).copied().unwrap_or(Token::Space);
    for (index, token) in tokens.iter().enumerate() {
        let (before, after) = (at(index.checked_sub(1)), at(Some(index + 1)));
        match token {
            Token::Mark("(") => {
                let next_tuple = closed_a_list && before.is(&[","]) && at(index.checked_sub(2)).is(&[")"]);
                lists.push(next_tuple || before.is(&["values", "in"]));
            }
            Token::Mark(")") => closed_a_list = lists.pop().unwrap_or(false),
            Token::Parameter(_) => {
                let ends_here = !matches!(after, Token::Mark(_)) || after.is(&[",", ")"]);
                let listed = lists.last() == Some(&true) && before.is(&["(", ","]);
                placements.push(match () {
                    () if before.is(&ARITHMETIC) || after.is(&ARITHMETIC) => Placement::Arithmetic,
                    () if ends_here && (listed || before.is(&["=", "<", ">"])) => Placement::ByColumn,
                    () => Placement::Elsewhere,
                });
            }
            _ => {}
        }
    }
    placements
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || !character.is_ascii()
}

fn tokens(mut text: &str, engine: Engine) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let word_end =
            |from: usize| text[from..].find(|c| !is_word(c) && c != '$').map_or(text.len(), |end| from + end);
        let through = |from: usize, closer: &str| {
            let end = text[from..].find(closer).map(|end| from + end + closer.len());
            end.ok_or_else(|| Error::job(format!("a quote or comment lacks its closing {closer}"), "Close it."))
        };
        let after_first = &text[first.len_utf8()..];
        let dashes =
            text.strip_prefix("--").is_some_and(|rest| engine != Engine::MySql || !rest.starts_with(|c: char| c > ' '));
        let dollar_tag = after_first.find(|c| !is_word(c)).filter(|&end| after_first[end..].starts_with('$'));
        let after_name =
            matches!(tokens.last(), Some(Token::Word(word)) if word.starts_with(|c: char| c.is_ascii_digit()));
        let (end, token): (usize, fn(&str) -> Token<'_>) = match (first, engine, dollar_tag) {
            _ if first.is_whitespace() => (first.len_utf8(), |_| Token::Space),
            _ if dashes || first == '#' && engine == Engine::MySql => {
                (text.find(['\n', '\r']).unwrap_or(text.len()), |_| Token::Space)
            }
            _ if text.starts_with("/*") => (through(2, "*/")?, |_| Token::Space),
            ('\'' | '"', ..) | ('`', Engine::MySql | Engine::Sqlite, _) => {
                (through(1, &text[..1])?, |text| Token::Quoted(text))
            }
            ('[', Engine::Sqlite, _) => (through(1, "]")?, |text| Token::Quoted(text)),
            ('$', Engine::Postgres, Some(tag)) if !after_first.starts_with(|c: char| c.is_ascii_digit()) => {
                (through(tag + 2, &text[..tag + 2])?, |text| Token::Quoted(text))
            }
            // SQLite would take these for parameters of its own, and bind NULL.
            ('$', ..) | ('?', Engine::MySql | Engine::Sqlite, _) | ('@', Engine::Sqlite, _) => {
                return Err(Error::job(
                    format!("`{first}` starts a kind of parameter that kreplay does not fill"),
                    "Write :name, and define it in `sink.params`.",
                ));
            }
            _ if text.starts_with("::") => (2, |text| Token::Mark(text)),
            (':', ..) if !after_name && after_first.starts_with(|c: char| is_word(c) && !c.is_ascii_digit()) => {
                (word_end(1), |text| Token::Parameter(&text[1..]))
            }
            _ if is_word(first) => (word_end(0), |text| Token::Word(text)),
            _ => (1, |text| Token::Mark(text)),
        };
        let token = token(&text[..end]);
        if let Token::Quoted(quoted) = token
            && engine != Engine::Sqlite
            && quoted.starts_with(['\'', '"'])
            && quoted.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count() % 2 == 1
        {
            let cause = "a backslash stands before a quote, which servers read in different ways";
            return Err(Error::job(cause, "Double the quote instead ('it''s'), or pass the text as a parameter."));
        }
        tokens.push(token);
        text = &text[end..];
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::{Cell, Kind};

    fn rendered(text: &str, engine: Engine, value: Cell<'_>) -> Option<String> {
        let (mut row, mut sql) = (Vec::new(), Sql::new(engine));
        value.push(&mut row);
        Template::parse(text, engine, &["a"]).ok()?.render(Row::new(&row), &mut sql);
        sql.finish().ok()
    }

    #[test]
    fn only_real_parameters_are_filled() {
        let text = "UPDATE t SET x = x -:a, y = ':a', z = $q$:a$q$::text /* :a */ WHERE id = :a; -- :a";
        assert_eq!(
            rendered(text, Engine::Postgres, Cell::new(Kind::Number, "-5")).unwrap(),
            "UPDATE t SET x = x - E'-5'::numeric , y = ':a', z = $q$:a$q$::text   WHERE id =  E'-5' "
        );
        for wrong in ["COMMIT", "SELECT 1; SELECT 2", "SELECT :b", "SELECT 'a\\'b', :a", "SELECT 'open", "SELECT ?", ""]
        {
            assert_eq!(rendered(wrong, Engine::MySql, Cell::NULL), None, "{wrong}");
        }
    }

    #[test]
    fn updates_are_told_from_inserts() {
        let updates = |text| Template::parse(text, Engine::Postgres, &[]).unwrap().updates("public.orders");
        assert!(updates("UPDATE public.\"orders\" SET paid = true"));
        assert!(updates("INSERT INTO orders VALUES (1) ON CONFLICT (id) DO UPDATE SET paid = true"));
        assert!(!updates("INSERT INTO orders SELECT id FROM carts FOR UPDATE"));
        assert!(!updates("UPDATE account SET total = (SELECT sum(amount) FROM orders)"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_never_changes_the_statements_shape(
            text in "SELECT [a:'\"`$\\\\/*#;\\[\\]é \n-]{0,12}",
            value in "[a:'\"`$\\\\/*#;\n-]{0,8}",
            engine in prop::sample::select(vec![Engine::Postgres, Engine::MySql, Engine::Sqlite]),
        ) {
            let marks = |sql: String| {
                let tokens = tokens(&sql, engine).unwrap();
                tokens.iter().filter_map(|token| if let Token::Mark(mark) = token { Some(*mark) } else { None }).collect::<String>()
            };
            let shape = |value| rendered(&text, engine, Cell::text(value)).map(marks);
            prop_assert_eq!(shape(&value), shape("plain"));
        }
    }
}
