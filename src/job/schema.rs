//! The job file as a JSON Schema, for editors. `validate` checks more than a schema can.

use serde_json::{Map, Value, json};

/// Each key as its name (with `!` if required), its type, and what it is for.
type Keys<'a> = &'a [(&'a str, Value, &'a str)];

fn table(keys: Keys<'_>) -> Value {
    let property = |(name, shape, description): &(&str, Value, &str)| {
        let mut shape = shape.clone();
        shape["description"] = json!(description);
        (name.trim_end_matches('!').to_owned(), shape)
    };
    let required: Vec<_> = keys.iter().filter_map(|(name, ..)| name.strip_suffix('!')).collect();
    json!({ "type": "object", "properties": keys.iter().map(property).collect::<Map<_, _>>(), "required": required, "additionalProperties": false })
}

fn of(types: &str) -> Value {
    json!({ "type": types.split(' ').collect::<Vec<_>>() })
}

fn one_of(words: &[&str]) -> Value {
    json!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": "\\$\\{" }] })
}

fn text() -> Value {
    of("string")
}

fn flag() -> Value {
    of("boolean")
}

/// A string too, since only strings can hold a variable.
fn whole() -> Value {
    of("integer string")
}

fn selectors() -> Value {
    json!({ "type": "object", "additionalProperties": of("string integer boolean") })
}

/// The schema of a job file.
pub fn schema() -> Value {
    let mut schema = table(&[
        ("name!", text(), "Names the replay group, and scopes the job's runs"),
        ("source!", source(), "What to read"),
        ("window", window(), "Which records"),
        ("schedule", schedule(), "Periods for `backfill`, in place of `from` and `to`"),
        ("limit", limit(), "How fast"),
        ("idempotency", idempotency(), "What makes a record unique, and where that is kept"),
        ("sink", sink(), "Where records go"),
        ("errors", errors(), "What to do about records that fail"),
        ("reconcile", reconcile(), "What proves the result"),
        ("notify", table(&[("url!", text(), "A webhook, such as Slack's")]), "Who hears the start and the verdict"),
    ]);
    (schema["$schema"], schema["title"]) =
        (json!("https://json-schema.org/draft/2020-12/schema"), json!("kreplay job"));
    schema
}

fn source() -> Value {
    let formats = one_of(&["json", "text", "bytes", "avro", "protobuf"]);
    let registry = table(&[
        ("url!", text(), "Its address"),
        ("user", text(), "For basic authentication"),
        ("password", text(), "For basic authentication"),
        ("ca", text(), "The PEM file of a private CA"),
    ]);
    table(&[
        ("brokers!", of("string array"), "HOST:PORT, or a list"),
        ("topic", text(), "The topic"),
        ("topics", of("array"), "Several, in place of topic"),
        ("partitions", of("array"), "By default, all"),
        ("format", formats.clone(), "Of values; json by default"),
        ("key_format", formats, "Of keys; text by default"),
        ("schema_registry", registry, "For Avro and Protobuf in Confluent's framing"),
        ("schema", text(), "An .avsc or .proto file for values"),
        ("key_schema", text(), "The same for keys"),
        ("message", text(), "The values' message in that .proto"),
        ("key_message", text(), "The same for keys"),
        ("framing", one_of(&["none", "confluent"]), "Whether records read with such a file start with a schema id"),
        ("filter", text(), "CEL for the records to keep"),
        ("client_config", text(), "A Java or librdkafka properties file"),
        ("bytes_per_second", whole(), "Limits reading from the brokers"),
        ("tombstones", one_of(&["fail", "skip"]), "What to do with a null value"),
        ("live_group", text(), "The live consumer's group, which is only read"),
        ("group_prefix", text(), "Starts the replay group's name"),
        ("properties", of("object"), "librdkafka settings"),
        ("stall_timeout", text(), "How long a silent broker or an open transaction is waited for"),
    ])
}

fn window() -> Value {
    let bound = of("string integer object");
    table(&[
        ("from", bound.clone(), "A time, earliest, or a table with offset, offsets, group or csv"),
        ("to", bound, "The same, or latest; exclusive"),
        ("timezone", text(), "For times written without one"),
        ("lateness", text(), "How late a record of the window can be written, or unbounded"),
        ("gaps", one_of(&["refuse", "trust-retention", "allow"]), "What to do if a partition has lost its head"),
        ("allow_empty", flag(), "An empty window exits 0"),
    ])
}

fn schedule() -> Value {
    table(&[
        ("every!", one_of(&["hour", "day"]), "The length of a period, in `window.timezone`"),
        ("since!", of("string integer"), "Where the first period begins"),
        ("until", of("string integer"), "Where the last one ends"),
    ])
}

fn limit() -> Value {
    let guard = table(&[
        ("type!", one_of(&["db_load", "sql", "prometheus", "group_lag"]), "What is read every second"),
        ("max!", of("number"), "Above this the rate backs off"),
        ("abort", of("number"), "At this the run stops"),
        ("url", text(), "The database or Prometheus server to ask"),
        ("query", text(), "SQL or PromQL that gives a number"),
    ]);
    table(&[
        ("rate", whole(), "Records a second, or unlimited"),
        ("bytes_per_second", whole(), "The same for bytes"),
        ("batch", whole(), "The most records in a delivery"),
        ("concurrency", whole(), "The most deliveries in flight"),
        ("lookup_duty", of("number"), "The share of the time that look-ups may take"),
        ("max_applied", whole(), "Stops each invocation after so many records"),
        ("max_pause", text(), "A guard's pause beyond this stops the run"),
        ("guard", json!({ "type": "array", "items": guard }), "Slows the run for a strained system"),
    ])
}

fn idempotency() -> Value {
    table(&[
        ("key!", selectors(), "Column = selector"),
        ("url", text(), "postgres://, mysql:// or sqlite://"),
        ("table", text(), "With a unique index on exactly the key"),
        ("where", text(), "SQL for the rows that count as done"),
        ("reclaim", text(), "SQL for the rows that may be tried again"),
        ("columns", selectors(), "More to fill on a claim"),
        ("version", selectors(), "Column = selector. A row is written only over an older version"),
        ("redo", text(), "A label under which rows that differ from `reconcile.compare` are repaired once"),
        ("allow_unmatched", flag(), "Skips the checks that the live consumer's work shows in this table"),
    ])
}

fn errors() -> Value {
    table(&[
        ("max_failed", whole(), "An invocation ends when more records than this have failed"),
        ("retries", whole(), "Attempts after the first"),
        ("dead_letter_topic", text(), "Failed records also go here"),
    ])
}

fn reconcile() -> Value {
    table(&[
        ("table", text(), "The table that shows each record's effect"),
        ("url", text(), "Its database"),
        ("key", of("object array string"), "Column = selector, or the sink's columns"),
        ("where", text(), "SQL for the rows that count"),
        ("rows", whole(), "Rows for each key; a number or a selector"),
        ("compare", selectors(), "Column = selector"),
        ("sum", of("array string"), "Columns of compare or of the sink"),
        ("group_by", of("array string"), "Columns by which to group the sums"),
        ("settle", text(), "Waits for delivered keys until none has appeared for this long"),
        ("allow_scan", flag(), "Accepts a table with no index on the key"),
    ])
}

fn sink() -> Value {
    let (forms, statuses) = (one_of(&["envelope", "value"]), of("array integer string"));
    let statement = table(&[
        ("sql!", text(), "With :named parameters"),
        ("expect_rows", whole(), "Rows that it must match, or any"),
    ]);
    let types: [(&str, Keys<'_>); 5] = [
        (
            "sql",
            &[
                ("table", text(), "To insert into"),
                ("columns", selectors(), "Column = selector"),
                ("statements", json!({ "type": "array", "items": statement }), "Run for each record"),
                ("params", selectors(), "Name = selector"),
            ],
        ),
        (
            "http",
            &[
                ("url!", text(), "Where to send"),
                ("ca", text(), "The PEM file of a private CA"),
                ("success", text(), "CEL over status, headers and body"),
                ("method", text(), "POST by default"),
                ("headers", of("object"), "Sent with every request"),
                ("body", forms.clone(), "value by default"),
                ("timeout", text(), "For the whole request"),
                ("accept", statuses.clone(), "Statuses that mean applied"),
                ("already_applied", statuses.clone(), "Statuses that mean applied before"),
                ("declined", statuses, "Statuses by which the business says no"),
                ("batch", whole(), "Records in a request"),
                ("idempotent", flag(), "The service can take a request twice"),
            ],
        ),
        (
            "kafka",
            &[
                ("topic", text(), "The target"),
                ("topic_from", text(), "A selector for the target"),
                ("brokers", of("string array"), "By default, the source's"),
                ("properties", of("object"), "librdkafka settings"),
                ("client_config", text(), "A Java or librdkafka properties file"),
                ("partitioning", one_of(&["key", "same"]), "key, as Java does, by default"),
                ("keep_timestamp", flag(), "Instead of the time of the replay"),
                ("allow_source_topic", flag(), "The target may be the source"),
            ],
        ),
        (
            "file",
            &[("path!", text(), "A new file, or - for standard output"), ("format", forms, "envelope by default")],
        ),
        (
            "command",
            &[("run!", of("array"), "A program and its arguments"), ("timeout", text(), "How long it may be silent")],
        ),
    ];
    let shared = [
        ("type!", text(), "sql, http, kafka, file, command, or a registered name"),
        ("order", one_of(&["key", "partition", "none"]), "Which records arrive in offset order"),
    ];
    let case = |(name, keys): (&str, Keys<'_>)| json!({ "if": { "properties": { "type": { "const": name } } }, "then": table(&[&shared, keys].concat()) });
    json!({ "type": "object", "required": ["type"], "allOf": types.map(case) })
}
