//! The command sink.

use crate::support::*;

/// `answer STATUS` answers the line last read.
const PRELUDE: &str = r#"echo $$ >pid; answer() { id=${line#*\"id\":\"}; echo "{\"id\":\"${id%%\"*}\",\"status\":\"$1\",\"error\":\"because\"}"; }"#;

fn with_script(script: &str) -> Case {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..4).map(payment));
    rewrite(&case, script);
    case.with_sink("type = 'command', run = ['bash', 'sink.sh', '$(touch hacked); *'], timeout = '2s'");
    case
}

fn rewrite(case: &Case, script: &str) {
    std::fs::write(case.path("sink.sh"), format!("{PRELUDE}\n{script}")).unwrap();
}

fn is_alive(case: &Case, file: &str) -> bool {
    case.path(file).exists()
        && std::fs::read_to_string(format!("/proc/{}/status", case.read(file).trim()))
            .is_ok_and(|status| !status.contains("zombie"))
}

#[test]
fn each_status_settles_its_record() {
    let case = with_script(
        r#"echo "$1" >argument; while read -r line; do
             case $line in *T00001*) answer declined;; *T00002*) answer reject;; *T00003*) if [ -f tried ]; then answer ok; else touch tried; answer retry; fi;; *) answer ok;; esac
           done"#,
    );
    assert_eq!(
        case.run().mismatch().counts("applied=2 declined=1 failed=1").says("because").findings(),
        ["failed T00002"]
    );
    assert_eq!((case.read("argument").trim(), case.path("hacked").exists()), ("$(touch hacked); *", false));
}

#[test]
fn d8_only_acknowledged_records_count_and_the_child_is_reaped() {
    for (script, applied, cause) in [
        ("read -r line; answer ok; exit 0", 1, "ended (exit status: 0)"),
        ("exit 1", 0, "ended (exit status: 1)"),
        ("sleep 600 & echo $! >helper; wait", 0, "gave no answer in 2.0s"),
        ("read -r line; echo Starting up; sleep 600", 0, "printed `Starting up`"),
        ("read -r line; answer ok; answer ok; sleep 600", 1, "not asked about"),
    ] {
        let case = with_script(script);
        case.run().ends("failed", 1).counts(&format!("applied={applied} failed=0")).says(cause);
        eventually("the child and its own to end", || ["pid", "helper"].iter().all(|file| !is_alive(&case, file)));
        rewrite(&case, r#"while read -r line; do echo "$line" >>out; answer ok; done"#);
        case.run().delivered().counts("applied=4");
        assert_eq!(case.lines().len(), 4 - applied);
    }
}

#[test]
fn a_slow_program_is_not_a_silent_one() {
    with_script("while read -r line; do sleep 0.8; answer ok; done").run().delivered();
}

#[test]
fn a_missing_program_is_refused() {
    let mut case = with_script("");
    case.set("sink.run = ['./no-such-program']").json("plan", &[]).refused("does not exist");
    case.set("sink.run = 'bash sink.sh'").run().refused("No shell");
    case.set("sink.run = ['bash']").unset(&["idempotency"]).run().refused("no `idempotency.key`");
}
