//! Guards slow a run down, pause it and stop it.

use std::process::Command;

use crate::support::*;

fn guarded(engine: Engine, guard: &str) -> Case {
    let mut case =
        Case::with_tables(engine, &format!("{LEDGER} CREATE TABLE gauge (reading INT); INSERT INTO gauge VALUES (0)"));
    case.topic.write((0..10_000).map(payment));
    case.set(&format!("limit = {{ rate = 100, guard = [{{ {guard} }}] }}"));
    case
}

#[track_caller]
fn await_status(case: &Case, field: &str, wanted: &str) {
    eventually(&format!("{field} to be {wanted}"), || case.status()[field].to_string().contains(wanted));
}

on_databases!(an_sql_guard_backs_off_pauses_recovers_and_aborts);
fn an_sql_guard_backs_off_pauses_recovers_and_aborts(engine: Engine) {
    let case = guarded(engine, "type = 'sql', query = 'SELECT reading FROM gauge;', max = 10, abort = 50");
    case.json("plan", &["--quick"]).exits(0).says("Guard sql reads 0 now");
    let run = case.start(&[]);
    await_status(&case, "phase", "replaying");
    case.db.execute("UPDATE gauge SET reading = 11");
    eventually("a lower rate", || case.status()["limit"].as_u64() < Some(30));
    await_status(&case, "paused", "true");
    await_status(&case, "waiting", "guard sql reads 11, above its max of 10");
    let booked = case.db.count("ledger");
    case.db.execute("UPDATE gauge SET reading = NULL");
    await_status(&case, "waiting", "cannot be read");
    assert_eq!(case.db.count("ledger"), booked);

    case.db.execute("UPDATE gauge SET reading = 10");
    eventually("the full rate", || case.status()["limit"] == 100 && case.db.count("ledger") > booked + 100);
    case.db.execute("UPDATE gauge SET reading = 50");
    run.wait().ends("stopped", 4).says("`abort`").counts(&format!("present={}", case.db.count("ledger")));
}

#[test]
fn a_guard_that_cannot_be_read_lets_nothing_through_and_max_pause_ends_the_wait() {
    let mut case = guarded(
        Engine::Sqlite,
        &format!("type = 'prometheus', url = 'http://{}', query = 'up', max = 1", closed_port()),
    );
    case.set("limit.max_pause = '2s'").run().ends("stopped", 4).says("max_pause").says("Connection refused");
    assert_eq!(case.db.count("ledger"), 0);
    case.set("limit.guard = [{ type = 'db_load', max = 1 }]").run().refused("SQLite");
    case.set("limit.guard = [{ type = 'sql', query = 'SELECT 1', max = 2, abort = 1 }]").run().refused("not above");
}

on_databases!(db_load_counts_running_sessions: postgres, mysql);
fn db_load_counts_running_sessions(engine: Engine) {
    let case = guarded(engine, "type = 'db_load', max = 0.5");
    let busy = case.db.another_session();
    std::thread::spawn(move || {
        busy.try_rows(if engine == Engine::Postgres { "SELECT pg_sleep(20)" } else { "SELECT SLEEP(20)" })
    });
    let _run = case.start(&[]);
    await_status(&case, "waiting", "above its max of 0.5");
    assert!(case.status()["guards"][0]["value"].as_f64() >= Some(1.0));
}

#[test]
fn db_load_never_reads_zero_for_lack_of_a_right() {
    let mut case = guarded(Engine::Postgres, "type = 'db_load', max = 5");
    case.db.execute(&format!("CREATE USER {}", case.name));
    let url = case.db.url.replace("//postgres@", &format!("//{}@", case.name));
    case.set(&format!("limit.guard = [{{ type = 'db_load', max = 5, url = '{url}' }}]"))
        .json("plan", &["--quick"])
        .says("GRANT pg_read_all_stats");
}

#[test]
fn group_lag_follows_the_live_group() {
    let mut case = guarded(Engine::Sqlite, "type = 'group_lag', max = 100");
    let group = format!("{}-live", case.name);
    case.topic.commit(&group, &[9_000]);
    let _run = case.set(&format!("source.live_group = '{group}'")).start(&[]);
    await_status(&case, "waiting", "guard group_lag reads 1000");
    case.topic.commit(&group, &[9_950]);
    await_status(&case, "waiting", "climbing back");
    assert_eq!(case.topic.committed(&group), [9_950]);
}

/// Prometheus scrapes the run's own metrics, and the guard asks it for them.
#[test]
fn a_real_prometheus_scrapes_the_run_and_guards_it() {
    let (server, metrics) = (closed_port(), closed_port());
    let guard = |query: &str| {
        format!("type = 'prometheus', url = 'http://{server}', query = '{query}', max = 1000, abort = 1100")
    };
    let mut case = guarded(Engine::Sqlite, &guard("1000 + kreplay_records_applied_total or vector(0)"));
    let settings = format!(
        "scrape_configs: [{{ job_name: kreplay, scrape_interval: 1s, static_configs: [{{ targets: ['{metrics}'] }}] }}]"
    );
    std::fs::write(case.path("prometheus.yml"), settings).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.current_dir(case.path("")).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={server}"),
    ]);
    let _prometheus = case.spawn(prometheus);
    case.start(&["--metrics", &metrics]).wait().ends("stopped", 4).says("guard prometheus read 1");
    for (query, words) in
        [("no_such_series", "matches no series"), ("1 +", "parse error"), ("scalar(vector(2.5))", "reads 2.5")]
    {
        case.set(&format!("limit.guard = [{{ {} }}]", guard(query))).json("plan", &["--quick"]).exits(0).says(words);
    }
}
