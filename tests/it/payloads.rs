//! Avro, Protobuf and JSON Schema. Confluent's Python serializers made the records; see `records/make.py`.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/records");
const COLUMNS: &str = "sink.columns = { trade_no = 'value.trade_no', account = 'value.account', amount = 'value.amount', \
    paid_at = 'value.?paid_at', token = 'value.token', tier = 'value.?payer.tier' }";
const ROW: &str = "9007199254740993|-12.34";

fn recorded() -> Value {
    serde_json::from_str(include_str!("records/records.json")).unwrap()
}

pub fn record(name: &str) -> Vec<u8> {
    hex::decode(recorded()["records"][name].as_str().unwrap()).unwrap()
}

pub fn registry_answer(request: &Request) -> String {
    match &recorded()["answers"][request.target.trim_start_matches("GET ").split('?').next().unwrap()] {
        Value::Null => "404\n\n{\"error_code\": 40403, \"message\": \"Schema not found\"}".into(),
        answer => format!("200\n\n{answer}"),
    }
}

fn use_registry(case: &mut Case, format: &str, registry: &Service) {
    let login = "user = 'reader', password = 'p%41ss/word'";
    case.set(&format!(
        "source.format = '{format}'\nsource.schema_registry = {{ url = 'http://{}', {login} }}",
        registry.address
    ));
}

fn detailed(engine: Engine) -> Case {
    let types = if engine == Engine::Postgres {
        "paid_at timestamp(6), token bytea"
    } else {
        "paid_at DATETIME(6), token BLOB"
    };
    let mut case = Case::with_tables(engine, &LEDGER.replace("(18,2)", &format!("(18,2), {types}, tier VARCHAR(9)")));
    case.set(COLUMNS);
    case
}

fn details(case: &Case) -> Vec<String> {
    let token = if case.db.engine == Engine::Postgres { "upper(encode(token, 'hex'))" } else { "hex(token)" };
    case.db.rows(&format!("SELECT CAST(paid_at AS CHAR(26)), {token}, tier FROM ledger ORDER BY trade_no"))
}

fn d10_avro_is_exact_under_several_schemas_and_outlasts_an_outage(engine: Engine) {
    let mut case = detailed(engine);
    case.topic.write(["avro", "avro_null", "avro_grown"].map(|name| Message::new(record(name))));
    let first = OnceLock::new();
    let registry = Service::start(move |request| match first.get_or_init(Instant::now).elapsed().as_secs() {
        0 => String::new(),
        1..5 => "503".into(),
        _ => registry_answer(request),
    });
    use_registry(&mut case, "avro", &registry);
    case.run().verified().counts("applied=3 failed=0");
    assert_eq!(
        case.ledger(),
        [&format!("T1|{ROW}"), "T2|9007199254740993|NULL", "T3|9007199254740993|99999999999999.99"]
    );
    assert_eq!(details(&case), ["NULL", "NULL", "HIGH"].map(|tier| format!("2023-05-12 06:00:00.123456|FF00|{tier}")));
    assert_eq!(registry.requests()[0].headers["authorization"], "Basic cmVhZGVyOnAlNDFzcy93b3Jk");
    case.set("source.filter = 'has(value.amount)'").run().verified().counts("filtered=1");
    case.kreplay(&["peek", "job.toml"]).exits(0).says(r#""payer":{"born":"1969-12-31","tier":"HIGH"}"#);
}
on_databases!(d10_avro_is_exact_under_several_schemas_and_outlasts_an_outage: postgres, mysql);

#[test]
fn protobuf_has_its_defaults_imports_and_nested_messages() {
    let (mut case, registry) = (detailed(Engine::Postgres), Service::start(registry_answer));
    case.topic.write(["protobuf", "protobuf_defaults"].map(|name| Message::new(record(name))));
    use_registry(&mut case, "protobuf", &registry);
    case.set(&COLUMNS.replace("value.amount", "from_minor(value.cents, 2)"));
    case.run().verified();
    assert_eq!(case.ledger(), [&format!("T1|{ROW}"), "T2|0|0.00"]);
    assert_eq!(details(&case), ["2023-05-12 06:00:00.123456|FF00|HIGH", "NULL||NULL"]);
    case.set("source.filter = 'has(value.cents)'").run().verified().counts("filtered=1 already_applied=1");
    case.set(&format!(
        "source.schema = '{FOLDER}/payment.proto'\nsource.framing = 'confluent'\nsource.message = 'Heartbeat'"
    ));
    case.run().refused("it is a Payment, and not a Heartbeat");
}

#[test]
fn a_schema_may_come_from_a_file_with_or_without_frames() {
    for (format, schema, frame) in
        [("avro", "payment.avsc'", 5), ("protobuf", "payment.proto'\nsource.message = 'pay.Events.Payment'", 8)]
    {
        for framed in [true, false] {
            let mut case = Case::new(Engine::Postgres, 1);
            case.topic.write([Message::new(&record(format)[if framed { 0 } else { frame }..])]);
            let amount = if format == "avro" { "value.amount" } else { "from_minor(value.cents, 2)" };
            case.set(&format!(
                "source.format = '{format}'\nsource.schema = '{FOLDER}/{schema}
                sink.columns = {{ trade_no = 'value.trade_no', account = 'value.account', amount = '{amount}' }}"
            ));
            if framed {
                case.run().refused("so set framing");
                case.set("source.framing = 'confluent'");
            }
            case.run().verified();
            assert_eq!(case.ledger(), [format!("T1|{ROW}")]);
        }
    }
}

#[test]
fn json_schema_values_need_no_registry_and_keys_may_be_avro() {
    let (mut case, registry) = (Case::new(Engine::Sqlite, 1), Service::start(registry_answer));
    case.topic.write([Message::new(record("json")).key(record("avro_key"))]);
    use_registry(&mut case, "json", &registry);
    case.set("source.key_format = 'avro'\nidempotency.key = { trade_no = 'key' }\nreconcile.key = ['trade_no']")
        .run()
        .verified();
    assert_eq!((case.ledger(), case.db.rows("SELECT * FROM pay_idempotency")), (ledger_rows([1]), vec!["K1".into()]));
    assert_eq!(registry.requests().len(), 1);
}

#[test]
fn a_wrong_format_or_registry_is_refused_and_a_stray_record_is_set_aside() {
    let mut case = Case::new(Engine::Postgres, 1);
    case.topic.write([Message::new(record("avro"))]);
    case.run().refused("set format = \\\"avro\\\"");
    case.set("source.format = 'avro'").run().refused("without its schema");
    for (format, answer, words) in [
        ("avro", "401", "`user` and `password`"),
        ("avro", "404\n\n<html>", "schema_registry.url"),
        ("protobuf", "", "its schema is Avro"),
    ] {
        use_registry(
            &mut case,
            format,
            &Service::start(move |request| if answer.is_empty() { registry_answer(request) } else { answer.into() }),
        );
        assert!(!case.run().refused(words).to_string().contains("ss/word"));
    }
    use_registry(&mut case, "avro", &Service::start(registry_answer));
    case.topic.write([&b"\0\0\0\x09\x09x"[..], b"{}", &record("avro_null")[..9]].map(Message::new));
    case.run()
        .exits(3)
        .counts("applied=1 failed=3")
        .says("has no schema 2313")
        .says("does not start with a zero")
        .says("ends too soon");
    assert_eq!(case.ledger(), [format!("T1|{ROW}")]);
}

#[test]
fn an_outage_beyond_the_timeout_charges_no_record() {
    let mut case = Case::new(Engine::Postgres, 1);
    case.topic.write([Message::new(record("avro"))]);
    use_registry(
        &mut case,
        "avro",
        &Service::start(|_| {
            std::thread::sleep(Duration::from_millis(100));
            500
        }),
    );
    case.set("source.stall_timeout = '2s'").run().refused("answered 500");
    assert_eq!(case.db.count("ledger"), 0);
}
