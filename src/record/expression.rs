//! CEL expressions. Each path in one becomes a variable, so that a record is never converted whole.

use std::sync::LazyLock;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};
use cel::{Context, Env, ExecutionError, Value};

use super::cel_values::{self, AMONG, EQUAL, EXACT, FUNCTIONS};
use super::selector::{ROOTS, Selector, Step};
use crate::error::{Error, Result};
use crate::words;

/// Bounds the recursion of parsing and evaluating.
const MOST_BYTES: usize = 16_384;
const MOST_DEPTH: usize = 64;
const TYPES: [&str; 10] = ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"];
/// An HTTP response is read as a record, whose parts go by these names.
const RESPONSE: [(&str, &str); 3] = [("status", "offset"), ("body", "value"), ("headers", "headers")];

static LANGUAGE: LazyLock<Env> = LazyLock::new(Env::stdlib);
static CONTEXT: LazyLock<Context<'static, 'static>> = LazyLock::new(cel_values::context);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Its result is stored, so it may hold no float.
    Selector,
    Filter,
    Response,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Expression {
    tree: IdedExpr,
    pub purpose: Purpose,
    pub inputs: Vec<Input>,
}

/// A path that an expression reads.
#[derive(Debug, PartialEq)]
pub(crate) struct Input {
    pub path: Selector,
    /// Only whether it is there, as `has` asks.
    pub presence: bool,
    variable: String,
}

impl Expression {
    pub fn parse(text: &str, purpose: Purpose) -> Result<Self> {
        let shown = words::clipped(text, 80);
        if text.len() > MOST_BYTES {
            return Err(Error::job(format!("`{shown}` is too long"), "An expression has at most 16 KiB."));
        }
        let mut tree = LANGUAGE.parser().max_recursion_depth(32).parse(text).map_err(|errors| {
            let why = errors.errors.first().map(|error| words::clipped(&error.msg, 100)).unwrap_or_default();
            let remedy =
                "Write a path such as value.a.b[0] or headers[\"x-id\"], a constant such as \"'DONE'\", or CEL.";
            Error::job(format!("`{shown}` is neither a path nor CEL: {why}"), remedy)
        })?;
        let mut rewriter = Rewriter { purpose, inputs: Vec::new(), locals: Vec::new() };
        rewriter.rewrite(&mut tree, 0).map_err(|error| Error { cause: format!("`{shown}` {error}"), ..error })?;
        Ok(Self { tree, purpose, inputs: rewriter.inputs })
    }

    /// An input that cannot be read fails the expression only if its value is needed.
    pub fn evaluate(&self, read: impl Fn(usize) -> Result<Value, String>) -> Result<Value, String> {
        let mut scope = CONTEXT.new_inner_scope();
        for (index, input) in self.inputs.iter().enumerate() {
            if let Ok(value) = read(index) {
                scope.add_variable_from_value(&input.variable, value);
            }
        }
        Value::resolve(&self.tree, &scope).map_err(|error| {
            let unread = |name: &str| read(self.inputs.iter().position(|input| input.variable == name)?).err();
            match &error {
                ExecutionError::UndeclaredReference(name) => unread(name),
                _ => None,
            }
            .unwrap_or_else(|| cel_values::explain(&error))
        })
    }
}

struct Rewriter {
    purpose: Purpose,
    inputs: Vec<Input>,
    /// The variables of the macros around this point.
    locals: Vec<String>,
}

fn literal_step(node: &IdedExpr) -> Option<Step> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(name)) => Some(Step::Field(name.inner().to_owned())),
        Expr::Literal(LiteralValue::Int(index)) => usize::try_from(*index.inner()).ok().map(Step::Index),
        _ => None,
    }
}

impl Rewriter {
    fn roots(&self) -> Vec<&'static str> {
        if self.purpose == Purpose::Response { RESPONSE.map(|(name, _)| name).into() } else { ROOTS.into() }
    }

    /// The root and steps, if the node is a fixed path into the record.
    fn path(&self, node: &Expr) -> Option<(&'static str, Vec<Step>)> {
        let (parent, step) = match node {
            Expr::Ident(name) if !self.locals.contains(name) => {
                return Some((self.roots().into_iter().find(|root| root == name)?, Vec::new()));
            }
            Expr::Select(select) if !select.test => (&*select.operand, Step::Field(select.field.clone())),
            Expr::Call(call) if call.func_name == operators::INDEX => {
                (call.args.first()?, literal_step(call.args.get(1)?)?)
            }
            _ => return None,
        };
        self.path_below(parent, step)
    }

    fn path_below(&self, parent: &IdedExpr, step: Step) -> Option<(&'static str, Vec<Step>)> {
        self.path(&parent.expr).map(|(root, steps)| (root, [steps, vec![step]].concat()))
    }

    fn tested_path(&self, node: &Expr) -> Option<(&'static str, Vec<Step>)> {
        match node {
            Expr::Select(select) if select.test => self.path_below(&select.operand, Step::Field(select.field.clone())),
            // In a list `in` looks for an item, and only the headers are known not to be one.
            Expr::Call(call) if call.func_name == operators::IN => self
                .path_below(call.args.get(1)?, literal_step(call.args.first()?)?)
                .filter(|(root, steps)| *root == "headers" && steps.len() == 1),
            _ => None,
        }
    }

    fn variable(&mut self, (mut root, mut steps): (&'static str, Vec<Step>), presence: bool) -> Result<Expr> {
        let written = steps.iter().fold(root.to_owned(), |path, step| match step {
            Step::Field(name) => format!("{path}.{name}"),
            Step::Index(index) => format!("{path}[{index}]"),
        });
        if self.purpose == Purpose::Response {
            root = RESPONSE.iter().find(|(name, _)| *name == root).map_or(root, |(_, part)| part);
            if let ("headers", [Step::Field(name)]) = (root, &mut steps[..]) {
                name.make_ascii_lowercase();
            }
        }
        let path = Selector::from_path(root, steps, &written)
            .map_err(|error| Error { cause: format!("cannot be used: {error}"), ..error })?;
        let known = self.inputs.iter().position(|input| input.path == path && input.presence == presence);
        let variable = format!("@input{}", known.unwrap_or(self.inputs.len()));
        self.inputs.extend(known.is_none().then(|| Input { path, presence, variable: variable.clone() }));
        Ok(Expr::Ident(variable))
    }

    fn check(&self, node: &Expr) -> Result<()> {
        let is_float = matches!(node, Expr::Literal(LiteralValue::Double(_)))
            || matches!(node, Expr::Call(call) if call.func_name == "double");
        match node {
            _ if is_float && self.purpose == Purpose::Selector => Err(Error::job(
                "uses a float, which is not exact",
                "Compute in whole units, with to_minor(value.amount, 2) and from_minor(cents, 2).",
            )),
            Expr::Ident(name) if !self.locals.contains(name) && !TYPES.contains(&name.as_str()) => {
                let roots = self.roots();
                let remedy = format!(
                    "{}A path starts with one of {}. A constant takes inner quotes, as in \"'DONE'\".",
                    words::did_you_mean(name, roots.clone()),
                    roots.join(", ")
                );
                Err(Error::job(format!("is neither a path nor a constant: `{name}` is not known"), remedy))
            }
            Expr::Call(call) if call.func_name == "from_minor" && self.purpose != Purpose::Selector => Err(Error::job(
                "uses from_minor, whose result cannot be compared",
                "Compare whole units, with to_minor.",
            )),
            Expr::Call(call)
                if call.func_name.starts_with(char::is_alphabetic) && LANGUAGE.function(&call.func_name).is_none() =>
            {
                let name = call.func_name.as_str();
                match FUNCTIONS.iter().find(|(known, _)| *known == name) {
                    Some((_, count)) if *count == call.args.len() && call.target.is_none() => Ok(()),
                    Some((_, count)) => Err(Error::job(
                        format!("calls {name} wrongly"),
                        format!("It takes {}.", words::count(*count as u64, "argument")),
                    )),
                    None => {
                        let ours = FUNCTIONS.map(|(name, _)| name);
                        Err(Error::job(
                            format!("calls `{name}`, which is not a function"),
                            format!(
                                "{}Use CEL's standard functions, or {}.",
                                words::did_you_mean(name, ours),
                                words::list(ours)
                            ),
                        ))
                    }
                }
            }
            Expr::Struct(_) => Err(Error::job("builds a message", "Use fields, lists and maps.")),
            _ => Ok(()),
        }
    }

    fn rewrite(&mut self, node: &mut IdedExpr, depth: usize) -> Result<()> {
        if depth > MOST_DEPTH {
            return Err(Error::job("is too deep", format!("An expression has at most {MOST_DEPTH} levels.")));
        }
        let tested = self.tested_path(&node.expr).map(|path| (path, true));
        if let Some((path, presence)) = tested.or_else(|| Some((self.path(&node.expr)?, false))) {
            node.expr = self.variable(path, presence)?;
            return Ok(());
        }
        self.check(&node.expr)?;
        let outer = self.locals.len();
        let children: Vec<&mut IdedExpr> = match &mut node.expr {
            Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
            Expr::Select(select) => vec![&mut select.operand],
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => map
                .entries
                .iter_mut()
                .flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                })
                .collect(),
            Expr::Comprehension(each) => {
                self.rewrite(&mut each.iter_range, depth + 1)?;
                self.locals.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned());
                vec![&mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result]
            }
            _ => Vec::new(),
        };
        children.into_iter().try_for_each(|child| self.rewrite(child, depth + 1))?;
        self.locals.truncate(outer);
        add_checks(&mut node.expr);
        Ok(())
    }
}

/// Makes errors of what CEL would get quietly wrong: arithmetic on floats, and equality across kinds.
fn add_checks(node: &mut Expr) {
    use operators::{ADD, DIVIDE, EQUALS, LOGICAL_NOT, MULTIPLY, NOT_EQUALS, SUBSTRACT};
    let Expr::Call(call) = node else { return };
    let new_call = |name: &str, args| IdedExpr {
        id: 0,
        expr: Expr::Call(CallExpr { func_name: name.into(), target: None, args }),
    };
    let is_type = |side: &IdedExpr| matches!(&side.expr, Expr::Call(call) if call.func_name == "type");
    // Macros grow their results by adding lists.
    let is_list = |side: &IdedExpr| matches!(side.expr, Expr::List(_));
    match call.func_name.as_str() {
        operators::IN if call.args.last().is_some_and(is_list) && !call.args.iter().any(is_type) => {
            call.func_name = AMONG.into()
        }
        _ if call.args.iter().any(|side| is_type(side) || is_list(side)) => {}
        ADD | SUBSTRACT | MULTIPLY | DIVIDE => {
            call.args.iter_mut().for_each(|side| *side = new_call(EXACT, vec![std::mem::take(side)]))
        }
        EQUALS => call.func_name = EQUAL.into(),
        NOT_EQUALS => *node = new_call(LOGICAL_NOT, vec![new_call(EQUAL, std::mem::take(&mut call.args))]).expr,
        _ => {}
    }
}
