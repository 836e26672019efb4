//! Every job in the manual and in `replay-jobs/` is valid.

use std::path::Path;

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<std::path::PathBuf> {
    let all = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

#[track_caller]
fn assert_valid(case: &Case, job: &Path) {
    let mut command = case.command("", &["validate", job.to_str().unwrap()]);
    command
        .env("LEDGER_URL", "postgres://127.0.0.1/ledger")
        .env("SERVICE_URL", "http://127.0.0.1")
        .env("SERVICE_TOKEN", "token")
        .env("LEDGER_FILE", "ledger.db");
    case.spawn(command).wait().exits(0);
}

#[test]
fn every_example_is_valid() {
    let (case, examples) = (Case::new(Engine::Sqlite, 1), files("replay-jobs", "toml"));
    assert!(examples.len() > 5);
    examples.iter().for_each(|example| assert_valid(&case, example));
}

/// A block that is only part of a job replaces those tables of the README's.
#[test]
fn every_toml_block_is_valid() {
    let (case, mut jobs) = (Case::new(Engine::Sqlite, 1), Vec::<toml::Table>::new());
    std::fs::write(case.path("client.properties"), "").unwrap();
    for page in [files("", "md"), files("docs", "md")].concat() {
        let text = std::fs::read_to_string(page).unwrap();
        jobs.extend(text.split("```toml\n").skip(1).map(|block| block.split("```").next().unwrap().parse().unwrap()));
    }
    assert!(jobs.len() > 4);
    for block in &jobs {
        let mut job = jobs[0].clone();
        // Statements have no table to reconcile with by default.
        job.retain(|table, _| table != "reconcile" || !block.contains_key("sink"));
        job.extend(block.clone());
        job["limit"].as_table_mut().unwrap().entry("rate").or_insert(800.into());
        std::fs::write(case.path("block.toml"), job.to_string()).unwrap();
        assert_valid(&case, &case.path("block.toml"));
    }
}
