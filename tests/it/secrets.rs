//! A password in every place that takes one reaches no log, report or state row.

use crate::support::*;

const SECRET: &str = "hunter2s3cretpw";

#[test]
fn no_error_shows_a_password() {
    let echo = Service::start(|request| format!("400\n\n{} {:?}", request.target, request.headers));
    let mut case = Case::new(Engine::Postgres, 1);
    case.topic.write((0..3).map(payment));
    let (live, dead, web) =
        (case.db.url.replace("postgres@", &format!("postgres:{SECRET}@")), closed_port(), &echo.address);
    let url = |host: &str| format!("http://app:{SECRET}@{host}/hook/{SECRET}?token={SECRET}");
    case.state = format!("{live}?sslpassword={SECRET}");
    case.set(&format!("idempotency.url = '{live}?sslpassword={SECRET}'\nerrors.retries = 0\nlimit.max_pause = '1s'\nreconcile.settle = '0s'\nnotify.url = '{}'", url(web)));
    let base = case.read("job.toml");
    let http = |host| {
        format!(
            "sink = {{ type = 'http', url = '{}', headers = {{ Cookie = 'sid={SECRET}', X-Key = '{SECRET}' }} }}\nreconcile.settle = '0s'",
            url(host)
        )
    };
    let variants = [
        String::new(),
        http(web),
        http(&dead),
        format!("sink = {{ type = 'command', run = ['false', '--password={SECRET}'] }}"),
        format!(
            "sink = {{ type = 'kafka', topic = 't', brokers = '{dead}', properties = {{ 'sasl.password' = '{SECRET}' }} }}"
        ),
        format!("sink = {{ type = 'http', url = 'http://app:12/{SECRET}@host/' }}"),
        format!("sink = {{ type = 'http', url = 'http://{web}/', headers = {{ Authorization = \"{SECRET}\\nx\" }} }}"),
        format!("reconcile = {{ table = 'ledger', url = 'mysql://app:{SECRET}@{dead}/db' }}"),
        format!(
            "reconcile = {{ table = 'ledger', url = '{}' }}",
            service("KREPLAY_TEST_MYSQL").replace("root@", &format!("root:{SECRET}@"))
        ),
        format!(
            "limit = {{ rate = 1, max_pause = '1s', guard = [{{ type = 'prometheus', url = '{}', query = 'up', max = 1 }}] }}",
            url(web)
        ),
        format!(
            "limit = {{ rate = 1, max_pause = '1s', guard = [{{ type = 'sql', url = 'postgres://app:{SECRET}@{dead}/db', query = 'SELECT 1', max = 1 }}] }}"
        ),
        format!(
            "source = {{ brokers = '{}', topic = 'absent', properties = {{ 'sasl.password' = '{SECRET}', 'sasl.username' = 'app' }} }}",
            brokers()
        ),
        format!(
            "source = {{ brokers = '{}', topic = 'absent', properties = {{ 'sasl.pasword' = '{SECRET}' }} }}",
            brokers()
        ),
        format!("notify = {{ ur = '{}' }}", url(web)),
    ];
    let mut seen = String::new();
    for variant in variants {
        let mut job: toml::Table = base.parse().unwrap();
        job.extend(variant.parse::<toml::Table>().unwrap());
        std::fs::write(case.path("job.toml"), job.to_string()).unwrap();
        case.db.execute("DELETE FROM ledger; DELETE FROM pay_idempotency");
        let outcome = case
            .spawn(case.command(
                "export RUST_LOG=kreplay=trace,debug",
                &["run", "job.toml", "--yes", "--fresh", "--report-dir", "out"],
            ))
            .wait();
        assert_eq!(outcome.code == 0, variant.is_empty(), "{outcome}");
        seen.extend(
            [outcome.stdout, outcome.stderr]
                .into_iter()
                .chain(["report.json", "report.html", "findings.csv"].map(|name| case.read(&format!("out/{name}")))),
        );
    }
    seen.extend(
        ["runs", "set_aside", "leases"].map(|table| case.db.rows(&format!("SELECT * FROM kreplay_{table}")).concat()),
    );
    let init = ["init", "-", "--brokers", &brokers(), "--topic", &case.topic.name, "--database", &live];
    let others = [
        &init[..],
        &["status", &case.name],
        &["runs", "--state", &format!("mysql://app:{SECRET}@{dead}/db")],
        &["--help"],
    ];
    seen.extend(others.map(|args| case.kreplay(args).to_string()));
    // The second is how Basic authentication spells the user and password.
    for form in [SECRET, "YXBwOmh1bnRlcjJz"] {
        assert_eq!(seen.lines().find(|line| line.contains(form)), None);
    }
    assert!(seen.contains("400 Bad Request") && seen.contains("Access denied"));
}
