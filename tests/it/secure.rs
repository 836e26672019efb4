//! TLS, logins and rights. `tests/certificates` makes the CA and the stores.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

use crate::payloads::{record, registry_answer};
use crate::support::*;

const TRUST: &str = "ssl.truststore.location=FOLDER/trust.jks\nssl.truststore.password=store-secret";
const MODULES: &str = "sasl.jaas.config=org.apache.kafka.common.security";

fn certificates() -> String {
    service("KREPLAY_TEST_CERTIFICATES")
}

fn login(mechanism: &str, user: &str, password: &str) -> String {
    let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
    format!(
        "security.protocol=SASL_SSL\n{TRUST}\nsasl.mechanism={mechanism}\n{MODULES}.{module} required \\\n  username=\"{user}\" \\\n  password=\"{password}\";"
    )
}

fn connect(case: &mut Case, listener: &str, properties: &str) {
    std::fs::write(case.path("client.properties"), properties.replace("FOLDER", &certificates())).unwrap();
    case.set(&format!(
        "source.brokers = '{}'\nsource.client_config = 'client.properties'",
        service(&format!("KREPLAY_TEST_KAFKA{listener}"))
    ));
}

fn token_endpoint() -> Service {
    let [header, claims] =
        [r#"{"alg":"none"}"#, r#"{"sub":"admin","exp":9000000000}"#].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    Service::start(move |request| match request.headers.get("authorization").map(String::as_str) {
        Some("Basic YXBwOm9hdXRoLXNlY3JldA==") => {
            format!("200\nContent-Type: application/json\n\n{{\"access_token\": \"{header}.{claims}.\"}}")
        }
        _ => "401".into(),
    })
}

fn oauth(endpoint: &Service, secret: &str) -> String {
    format!("security.protocol=SASL_SSL\n{TRUST}\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=http://{}/token
        sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
        {MODULES}.oauthbearer.OAuthBearerLoginModule required clientId='app' clientSecret='{secret}';", endpoint.address)
}

#[test]
fn a_teams_client_properties_work_unchanged() {
    let (mut case, endpoint) = (Case::new(Engine::Sqlite, 1), token_endpoint());
    let inline = |file: &str| {
        std::fs::read_to_string(format!("{}/{file}", certificates())).unwrap().trim().replace('\n', " \\\n  ")
    };
    let mutual = |store: &str| format!("security.protocol=SSL\n{TRUST}\n{store}");
    let setups = [
        ("_TLS", format!("security.protocol=SSL\n{TRUST}\nssl.protocol=TLSv1.3\nssl.endpoint.identification.algorithm=")),
        ("_TLS", "security.protocol = SSL\r\nssl.truststore.location = FOLDER/trust.jks \r\n".into()),
        ("_TLS", "security.protocol=SSL\nssl.truststore.location=FOLDER/trust.p12\nssl.truststore.password=store-secret\nssl.truststore.type=PKCS12".into()),
        ("_TLS", "security.protocol=ssl\nssl.ca.location=FOLDER/ca.pem".into()),
        ("_MTLS", mutual("ssl.keystore.location=FOLDER/client.jks\nssl.keystore.password=store-secret\nssl.key.password=key-secret")),
        ("_MTLS", mutual("ssl.keystore.location=FOLDER/client.p12\nssl.keystore.password=store-secret")),
        ("_MTLS", mutual("ssl.keystore.location=FOLDER/client-both.pem\nssl.keystore.type=PEM")),
        ("_MTLS", format!("security.protocol=SSL\nssl.truststore.certificates={}\nssl.keystore.key={}\nssl.keystore.certificate.chain={}", inline("ca.pem"), inline("client.key"), inline("client.pem"))),
        ("_SASL", login("PLAIN", "admin", "plain-secret")),
        ("_SASL", login("SCRAM-SHA-256", "admin", "scram-secret")),
        ("_SASL", login("SCRAM-SHA-512", "admin", "scram-secret")),
        ("_SASL", oauth(&endpoint, "oauth-secret")),
    ];
    for (number, (listener, properties)) in setups.iter().enumerate() {
        case.topic.write([payment(number)]);
        connect(&mut case, listener, properties);
        let outcome = case.run().verified().counts("applied=1");
        assert_eq!(outcome.json["caveats"], serde_json::json!([]), "{properties}");
    }
    assert_eq!(case.ledger(), ledger_rows(0..setups.len()));
}

#[test]
fn a_setting_that_would_break_isolation_is_overridden() {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write((0..3).map(payment));
    let live = unique("live");
    connect(
        &mut case,
        "",
        &format!("group.id={live}\nenable.auto.commit=true\nauto.offset.reset=latest\nmax.poll.records=5"),
    );
    case.json("plan", &[]).exits(0).says("sets group.id, enable.auto.commit, auto.offset.reset");
    case.run().verified();
    assert_eq!((case.ledger(), case.topic.committed(&live)), (ledger_rows(0..3), vec![]));
}

#[test]
fn a_wrong_setup_is_named() {
    let (mut case, endpoint) = (Case::new(Engine::Sqlite, 1), token_endpoint());
    for (listener, properties, words) in [
        ("_SASL", login("PLAIN", "admin", "wrong-secret"), "refused the login"),
        ("_SASL", login("SCRAM-SHA-512", "admin", "wrong-secret"), "refused the login"),
        ("_SASL", oauth(&endpoint, "wrong-secret"), "no OAuth token"),
        ("_SASL", format!("security.protocol=SSL\n{TRUST}"), "wants TLS or a login"),
        ("_SASL", login("GSSAPI", "admin", "wrong-secret"), "cannot log in with GSSAPI"),
        ("_TLS", "security.protocol=SSL\nssl.ca.location=FOLDER/other-ca.pem".into(), "not trusted"),
        ("_TLS", "security.protocol=SSL".into(), "not trusted"),
        ("_TLS", String::new(), "wants TLS"),
        ("_TLS", "security.protocol=SSL\nssl.truststore.certificates=${file:/ca}".into(), "no BEGIN line"),
        ("_TLS", TRUST.replace("store-secret", "wrong-secret"), "password is wrong"),
        ("_MTLS", format!("security.protocol=SSL\n{TRUST}"), "this client's certificate"),
        ("", format!("security.protocol=SSL\n{TRUST}"), "plaintext port"),
    ] {
        connect(&mut case, listener, &properties);
        assert!(!case.run().refused(words).to_string().contains("-secret"), "{properties}");
    }
}

/// The rights are those of docs/clusters.md.
#[test]
fn w8_each_missing_right_is_named_and_the_listed_ones_are_enough() {
    let (mut case, target, live) = (Case::new(Engine::Sqlite, 1), Topic::new(1, &[]), unique("live"));
    case.topic.write((0..3).map(payment));
    case.topic.commit(&live, &[3]);
    connect(&mut case, "_SASL", &login("PLAIN", "least", "least-secret"));
    case.with_sink(&format!("type = 'kafka', topic = '{}'", target.name)).set(&format!("source.live_group = '{live}'"));
    let (topic, group) = (&case.topic.name, format!("replay-{}", case.name));
    for (lacking, grant) in [
        (
            format!("no Describe right on topic {topic}"),
            format!("--operation Describe --operation DescribeConfigs --topic {topic}"),
        ),
        (format!("no Read right on topic {topic}"), format!("--operation Read --topic {topic}")),
        (
            format!("no Describe right on group {live}"),
            format!("--operation Describe --group {live} --topic {}", target.name),
        ),
        (
            format!("no Describe right on group {group}"),
            format!("--operation Read --operation Delete --group {group} --resource-pattern-type prefixed"),
        ),
        (format!("no Write right on topic {}", target.name), format!("--operation Write --topic {}", target.name)),
    ] {
        case.run().refused(&lacking);
        kafka_tool("AclCommand", &format!("--add --allow-principal User:least {grant}"));
    }
    let outcome = case.run().delivered();
    assert_eq!((target.read().len(), case.topic.committed(outcome.text("group"))), (3, vec![]));
    assert!(!outcome.stdout.contains("could not"), "{outcome}");
}

/// The grants are those of docs/clusters.md.
fn a_database_takes_tls_and_the_listed_grants(engine: Engine) {
    let is_postgres = engine == Engine::Postgres;
    let mut case = Case::new(Engine::Sqlite, 1);
    case.db = Database::create_at(
        engine,
        &service(if is_postgres { "KREPLAY_TEST_POSTGRES_TLS" } else { "KREPLAY_TEST_MYSQL_TLS" }),
    );
    let user = unique("user");
    let account = if is_postgres { user.clone() } else { format!("{user}@'127.0.0.1'") };
    case.db.execute(&format!("{LEDGER} CREATE USER {account}; GRANT SELECT, INSERT ON ledger TO {account}; GRANT SELECT, INSERT ON pay_idempotency TO {account}"));
    case.topic.write((0..3).map(payment));
    case.book([1]);
    let url = format!(
        "{}://{user}@{}",
        if is_postgres { "postgres" } else { "mysql" },
        case.db.url.split_once('@').unwrap().1
    );
    let options = if is_postgres { "sslmode=verify-full&sslrootcert" } else { "ssl-mode=verify_identity&ssl-ca" };
    case.set(&format!("idempotency.url = '{url}?{options}={}/other-ca.pem'", certificates()))
        .run()
        .refused("certificate verify failed");
    case.set(&format!("idempotency.url = '{url}?{options}={}/ca.pem'", certificates())).run().verified();
    assert_eq!(case.ledger(), ledger_rows(0..3));
}
on_databases!(a_database_takes_tls_and_the_listed_grants: postgres, mysql);

/// An HTTPS address that passes each request on to the service.
fn behind_tls(service: &Service) -> String {
    let identity = native_tls::Identity::from_pkcs12(
        &std::fs::read(format!("{}/server.pfx", certificates())).unwrap(),
        "store-secret",
    );
    let (acceptor, listener) =
        (native_tls::TlsAcceptor::new(identity.unwrap()).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, behind) = (format!("https://{}", listener.local_addr().unwrap()), service.address.clone());
    let relay = move |stream| {
        let mut client = BufReader::new(acceptor.accept(stream).ok()?);
        let mut server = BufReader::new(std::net::TcpStream::connect(&behind).ok()?);
        server.get_mut().write_all(client.fill_buf().ok()?).ok()?;
        let answer = String::from_utf8_lossy(server.fill_buf().ok()?).replacen("\r\n", "\r\nConnection: close\r\n", 1);
        client.get_mut().write_all(answer.as_bytes()).ok()
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = relay(stream)));
    address
}

#[test]
fn the_registry_and_an_http_sink_take_a_private_ca() {
    let (mut case, registry, service) =
        (Case::new(Engine::Sqlite, 1), Service::start(registry_answer), Service::start(|_| 200));
    case.topic.write([payment(1).key(record("avro_key"))]);
    let (registry_url, service_url, ca) =
        (behind_tls(&registry), behind_tls(&service), format!("ca = '{}/ca.pem'", certificates()));
    case.with_sink(&format!("type = 'http', url = '{service_url}'"))
        .set("source.key_format = 'avro'\nidempotency.key = { id = 'key' }");
    case.set(&format!("source.schema_registry = {{ url = '{registry_url}' }}")).run().refused("schema_registry.ca");
    case.set(&format!("source.schema_registry = {{ url = '{registry_url}', {ca} }}"))
        .run()
        .ends("failed", 1)
        .says("sink.ca");
    case.set(&format!("sink.{ca}")).run().delivered();
    assert_eq!((service.payments(), &*service.requests()[0].headers["idempotency-key"]), (vec![1], "K1"));
}
