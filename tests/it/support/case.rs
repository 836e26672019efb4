use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use toml::Table;

use super::{BASE, Database, Engine, Topic, brokers, eventually, unique};

pub const LEDGER: &str = "CREATE TABLE pay_idempotency (trade_no VARCHAR(32) PRIMARY KEY);
    CREATE TABLE ledger (trade_no VARCHAR(32) NOT NULL, account BIGINT NOT NULL, amount DECIMAL(18,2));
    CREATE INDEX ledger_trade_no ON ledger (trade_no);";

/// A topic, a database, a state database and a job, all the test's own.
pub struct Case {
    pub name: String,
    pub topic: Topic,
    pub db: Database,
    job: Table,
    binary: PathBuf,
    /// The state database's URL.
    pub state: String,
    folder: tempfile::TempDir,
}

impl Case {
    /// The incident's tables and job, unlimited, over the usual window.
    pub fn new(engine: Engine, partitions: usize) -> Self {
        Self::with(engine, Topic::new(partitions, &[]), LEDGER)
    }

    pub fn with_tables(engine: Engine, tables: &str) -> Self {
        Self::with(engine, Topic::new(1, &[]), tables)
    }

    pub fn with(engine: Engine, topic: Topic, tables: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (name, db) = (unique("job"), Database::create(engine, folder.path()));
        db.execute(tables);
        let job = format!(
            r#"name = "{name}"
            source = {{ brokers = "{}", topic = "{}" }}
            window = {{ from = {}, to = {} }}
            limit.rate = "unlimited"
            idempotency = {{ url = "{}", table = "pay_idempotency", key = {{ trade_no = "value.trade_no" }} }}
            sink.type = "sql"
            sink.table = "ledger"
            sink.columns = {{ trade_no = "value.trade_no", account = "value.account", amount = "value.amount" }}
            reconcile.sum = ["amount"]"#,
            brokers(),
            topic.name,
            BASE + 100,
            BASE + 200,
            db.url
        );
        // `KREPLAY` names another build to test.
        let binary = std::env::var("KREPLAY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_kreplay").into()).into();
        let mut case =
            Self { name, topic, db, binary, state: "sqlite://state.db".into(), job: job.parse().unwrap(), folder };
        case.set("");
        case
    }

    /// A job that writes each value as a line of `out`.
    pub fn to_file(topic: Topic) -> Self {
        let mut case = Self::with(Engine::Sqlite, topic, "SELECT 1");
        case.unset(&["idempotency", "reconcile", "sink"])
            .set("sink = { type = 'file', path = 'out', format = 'value' }");
        case
    }

    /// Another sink, keyed by trade, with no table.
    pub fn with_sink(&mut self, keys: &str) -> &mut Self {
        self.unset(&["sink", "reconcile", "idempotency.table", "idempotency.url"]).set(&format!("sink = {{ {keys} }}"))
    }

    pub fn use_example(&mut self, name: &str) {
        self.binary = PathBuf::from(env!("CARGO_BIN_EXE_kreplay")).with_file_name("examples").join(name);
    }

    /// Sets keys of the job's tables, as in `limit.rate = 5`.
    pub fn set(&mut self, keys: &str) -> &mut Self {
        for (name, value) in keys.parse::<Table>().unwrap() {
            match (self.job.get_mut(&name).and_then(toml::Value::as_table_mut), value) {
                (Some(table), toml::Value::Table(keys)) => table.extend(keys),
                (_, value) => _ = self.job.insert(name, value),
            }
        }
        std::fs::write(self.path("job.toml"), self.job.to_string()).unwrap();
        self
    }

    pub fn unset(&mut self, keys: &[&str]) -> &mut Self {
        for key in keys {
            match key.split_once('.') {
                Some((table, key)) => self.job[table].as_table_mut().unwrap().remove(key),
                None => self.job.remove(*key),
            };
        }
        self.set("")
    }

    /// A job that also adds each payment to its account's balance, which no repeat can do unnoticed.
    pub fn with_balances(&mut self) -> &mut Self {
        let accounts = (0..10).map(|id| format!("({id}, 0)")).collect::<Vec<_>>().join(",");
        self.db.execute(&format!("CREATE TABLE account (id BIGINT PRIMARY KEY, balance DECIMAL(18,2) NOT NULL); INSERT INTO account VALUES {accounts}"));
        self.unset(&["sink.table", "sink.columns"]).set(
            r#"reconcile.table = "ledger"
            sink.params = { trade_no = "value.trade_no", account = "value.account", amount = "value.amount" }
            sink.statements = [
                { sql = "INSERT INTO ledger (trade_no, account, amount) VALUES (:trade_no, :account, :amount)" },
                { sql = "UPDATE account SET balance = balance + :amount WHERE id = :account" },
            ]"#,
        )
    }

    /// Checks that the ledger and the balances hold exactly these payments, once.
    #[track_caller]
    pub fn assert_balances(&self, payments: impl IntoIterator<Item = usize> + Clone) {
        assert_eq!(self.ledger(), super::ledger_rows(payments.clone()));
        let due = |id| payments.clone().into_iter().filter(|n| n % 10 == id).map(|n| n as f64 + 0.25).sum::<f64>();
        let balances = self.db.rows("SELECT balance FROM account ORDER BY id");
        assert_eq!(
            balances.iter().map(|balance| balance.parse().unwrap()).collect::<Vec<f64>>(),
            (0..10).map(due).collect::<Vec<_>>()
        );
    }

    /// As the live consumer would.
    pub fn book(&self, payments: impl IntoIterator<Item = usize>) {
        self.db.execute(&super::booking(payments));
    }

    pub fn ledger(&self) -> Vec<String> {
        let mut rows = self.db.rows("SELECT trade_no, account, amount FROM ledger");
        rows.sort();
        rows
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The lines of the file sink, sorted.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.read("out").lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    pub fn state(&self) -> Database {
        Database::connect(Engine::Sqlite, format!("sqlite://{}", self.path("state.db").display()))
    }

    /// kreplay in the case's directory, after a shell has run `setup`, such as a `ulimit`.
    pub fn command(&self, setup: &str, args: &[&str]) -> Command {
        let mut command = Command::new("bash");
        command.arg("-c").arg(format!("{setup}\nexec \"$0\" \"$@\"")).arg(&self.binary).args(args);
        command
            .current_dir(self.folder.path())
            .env("KREPLAY_STATE", &self.state)
            .env_remove("RUST_LOG")
            .stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, mut command: Command) -> Process {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.path(&unique(name)));
        let child =
            command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap()).spawn().unwrap();
        Process { child, stdout, stderr }
    }

    pub fn kreplay(&self, args: &[&str]) -> Outcome {
        self.spawn(self.command("", args)).wait()
    }

    /// `VERB job.toml --json FLAGS`.
    pub fn json(&self, verb: &str, flags: &[&str]) -> Outcome {
        self.kreplay(&[&[verb, "job.toml", "--json"], flags].concat())
    }

    /// What `status` says now.
    pub fn status(&self) -> Value {
        self.json("status", &[]).exits(0).json
    }

    pub fn start(&self, flags: &[&str]) -> Process {
        self.spawn(self.command("", &[&["run", "job.toml", "--json", "--yes"], flags].concat()))
    }

    pub fn run(&self) -> Outcome {
        self.start(&[]).wait()
    }
}

pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    pub fn signal(&self, name: &str) {
        Command::new("bash").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap();
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// The most memory that it has held so far.
    pub fn peak_megabytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() / 1_024
    }

    pub fn kill(self) {
        drop(self);
    }

    pub fn wait(mut self) -> Outcome {
        eventually("kreplay to end", || self.has_ended());
        let (status, stdout) = (self.child.wait().unwrap(), self.stdout());
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Outcome { code, json: serde_json::from_str(&stdout).unwrap_or_default(), stdout, stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("kreplay said: {}", self.stderr());
        }
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub json: Value,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "exit {}\n{:.6000}\n{:.6000}", self.code, self.stdout, self.stderr)
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    #[track_caller]
    pub fn ends(self, verdict: &str, code: i32) -> Self {
        assert_eq!(self.json["verdict"], verdict, "{self}");
        let records = self.json["records"].as_object().into_iter().flatten();
        let balance: i64 =
            records.map(|(name, count)| count.as_i64().unwrap() * if name == "in_window" { -1 } else { 1 }).sum();
        assert_eq!(balance, 0, "in_window is not the sum of the other counts: {self}");
        self.exits(code)
    }

    #[track_caller]
    pub fn verified(self) -> Self {
        self.ends("verified", 0)
    }

    #[track_caller]
    pub fn delivered(self) -> Self {
        self.ends("delivered", 0)
    }

    #[track_caller]
    pub fn mismatch(self) -> Self {
        self.ends("mismatch", 3)
    }

    /// Exit 2, with these words and a remedy.
    #[track_caller]
    pub fn refused(self, words: &str) -> Self {
        self.exits(2).says(words).says("help: ")
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stdout.contains(words) || self.stderr.contains(words), "expected `{words}` in: {self}");
        self
    }

    /// Counts of `records` or `keys`, as in `applied=3 missing=0`.
    #[track_caller]
    pub fn counts(self, expected: &str) -> Self {
        for (name, count) in expected.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            let actual = self.json["records"].get(name).or(self.json["keys"].get(name));
            assert_eq!(actual.map(Value::to_string).as_deref(), Some(count), "{name} in: {self}");
        }
        self
    }

    /// Each as `REASON KEY`, sorted.
    pub fn findings(&self) -> Vec<String> {
        let line = |finding: &Value| {
            format!("{} {}", finding["reason"].as_str().unwrap(), finding["key"].as_str().unwrap_or("-"))
        };
        let mut findings: Vec<_> = self.json["findings"].as_array().into_iter().flatten().map(line).collect();
        findings.sort();
        findings
    }

    pub fn text(&self, field: &str) -> &str {
        self.json[field].as_str().unwrap_or_else(|| panic!("no `{field}` in: {self}"))
    }
}
