//! The HTTP sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

fn to(service: &Service, messages: impl IntoIterator<Item = Message>) -> Case {
    let mut case = Case::new(Engine::Sqlite, 1);
    case.topic.write(messages);
    case.with_sink(&format!("type = 'http', url = 'http://{}/pay'", service.address));
    case
}

#[test]
fn a_request_has_the_original_bytes_and_a_key_that_cannot_break_out() {
    let service = Service::start(|_| 204);
    let body = r#" {"trade_no": "a b%\r\nX-Evil: 1é", "amount": 1.10} "#;
    let mut case = to(&service, [Message::new(body)]);
    case.set("sink = { method = 'put', headers = { Authorization = 'Bearer s3cret-token' } }")
        .run()
        .delivered()
        .says("every new run delivers");
    let request = &service.requests()[0];
    assert_eq!((&*request.target, &*request.body), ("PUT /pay", body));
    let headers = ["idempotency-key", "content-type", "authorization"].map(|name| &*request.headers[name]);
    assert_eq!(headers, ["a%20b%25%0D%0AX-Evil:%201%C3%A9", "application/json", "Bearer s3cret-token"]);

    case.set("sink.body = 'envelope'\nidempotency.key = { place = 'offset', amount = 'value.amount' }")
        .run()
        .delivered();
    let request = &service.requests()[1];
    assert!(request.body.starts_with(&format!(r#"{{"id":"{}:0:0""#, case.topic.name)));
    assert_eq!(request.headers["idempotency-key"], r#"["1.1","0"]"#);
}

#[test]
fn each_status_settles_its_record_and_a_batch_is_split_to_find_it() {
    let status = |body: &str| {
        [("T00001", 409), ("T00002", 422), ("T00003", 400)]
            .into_iter()
            .find(|(key, _)| body.contains(key))
            .map_or(200, |rule| rule.1)
    };
    let service =
        Service::start(move |request| format!("{}\n\nyou sent {}", status(&request.body), request.headers["x-token"]));
    let mut case = to(&service, (0..20).map(payment));
    case.set("sink = { already_applied = [409], declined = [422], headers = { X-Token = 's3cret' } }");
    for batch in [1, 8] {
        let before = service.requests().len();
        let outcome = case
            .set(&format!("sink.batch = {batch}"))
            .run()
            .mismatch()
            .counts("applied=17 already_applied=1 declined=1 failed=1 expected=19");
        assert!(!outcome.says("400 Bad Request: you sent ***").to_string().contains("s3cret"));
        let accepted = service.requests().into_iter().skip(before).filter(|request| status(&request.body) == 200);
        let bodies: Vec<serde_json::Value> = accepted.map(|request| request.body.parse().unwrap()).collect();
        assert_eq!(
            bodies.iter().map(|body| if batch > 1 { body.as_array().unwrap().len() } else { 1 }).sum::<usize>(),
            17
        );
    }
}

#[test]
fn records_of_one_key_arrive_in_order_while_others_overtake() {
    let service = Service::start(|request| {
        sleep(Duration::from_millis(if request.payment() == 0 { 1_000 } else { fastrand::u64(..4) }));
        if request.payment() % 50 == 7 && request.repeat == 0 { 503 } else { 200 }
    });
    to(&service, (0..200).map(|n| payment(n).key([(n % 8) as u8]))).run().delivered();
    let order: Vec<_> = service.requests().iter().map(Request::payment).collect();
    assert!((0..8).all(|key| order.iter().filter(|n| *n % 8 == key).is_sorted()), "{order:?}");
    assert!(order.iter().position(|n| *n == 9) < order.iter().position(|n| *n == 8));
}

#[test]
fn d1_retries_count_towards_the_rate_and_bytes_are_limited_too() {
    let service = Service::start(|request| {
        sleep(Duration::from_secs(if (1_000..1_016).contains(&request.number) { 10 } else { 0 }));
        if request.number % 100 == 99 { 503 } else { 200 }
    });
    let mut case = to(&service, (0..2_400).map(payment));
    case.set("limit.rate = 800").run().delivered();
    let is_within = |requests: &[Request], most: usize| {
        requests.windows(most + 1).all(|run| run[most].at - run[0].at >= Duration::from_secs(1))
    };
    assert!(is_within(&service.requests(), 840), "{} in a second", service.busiest_second());

    // Key and value are at least 55 bytes, so that is 200 records a second and a burst of ten.
    let before = service.requests().len();
    case.set("limit.bytes_per_second = 11000");
    case.start(&["--only", &format!("{}:0:100-599", case.topic.name)]).wait().delivered();
    assert!(is_within(&service.requests()[before..], 215));
}

#[test]
fn d2_a_stalled_record_holds_the_checkpoint() {
    let service = Service::start(|request| {
        sleep(Duration::from_secs(if request.payment() == 3 && request.repeat == 0 { 100 } else { 0 }));
        200
    });
    let case = to(&service, (0..10).map(payment));
    let run = case.start(&[]);
    eventually("the others to be stored", || {
        service.requests().len() == 10 && case.state().count("kreplay_journal") > 0
    });
    sleep(Duration::from_millis(500));
    run.kill();
    assert_eq!(case.state().rows("SELECT checkpoint FROM kreplay_runs"), ["[0]"]);
    case.run().delivered().counts("applied=10");
    assert_eq!(service.payments(), [0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn d3_an_unknown_outcome_is_repeated_only_if_that_is_safe() {
    for is_idempotent in [false, true] {
        let service = Service::start(|request| {
            sleep(Duration::from_secs(if request.payment() == 1 && request.repeat == 0 { 5 } else { 0 }));
            [(2, "500"), (3, "")]
                .into_iter()
                .find(|rule| (rule.0, 0) == (request.payment(), request.repeat))
                .map_or("200", |rule| rule.1)
        });
        let mut case = to(&service, (0..5).map(payment));
        let outcome = case.set(&format!("sink = {{ timeout = '2s', idempotent = {is_idempotent} }}")).run();
        if is_idempotent {
            outcome.delivered();
        } else {
            assert_eq!(outcome.mismatch().findings(), ["in_doubt T00001", "in_doubt T00002", "in_doubt T00003"]);
            case.json("retry", &["--yes"]).mismatch().says("--in-doubt");
            assert_eq!(service.payments(), [0, 1, 2, 3, 4]);
            case.json("retry", &["--yes", "--in-doubt"]).delivered();
        }
        assert_eq!(service.payments(), [0, 1, 1, 2, 2, 3, 3, 4]);
        assert!(
            service
                .requests()
                .iter()
                .all(|request| request.headers["idempotency-key"] == format!("T{:05}", request.payment()))
        );
    }
}

#[test]
fn d4_a_redirect_or_a_401_stops_the_run() {
    let login = Service::start(|request| if request.target == "POST /pay" { "302\nLocation: /login" } else { "200" });
    to(&login, (0..50).map(payment)).run().ends("failed", 1).counts("applied=0 failed=0").says("302");
    assert!(login.requests().iter().all(|request| request.target == "POST /pay"));

    let service =
        Service::start(
            |request| if request.payment() < 9 || request.headers.contains_key("authorization") { 200 } else { 401 },
        );
    let mut case = to(&service, (0..50).map(payment));
    case.set("limit.concurrency = 1").run().ends("failed", 1).counts("applied=9 failed=0").says("401");
    case.set("sink.headers = { Authorization = 'renewed' }").run().delivered().counts("applied=50");
    assert_eq!(service.requests().len(), 51);
}

#[test]
fn d5_retry_after_holds_every_worker_and_can_be_interrupted() {
    let is_closed = Arc::new(AtomicBool::new(false));
    let closed = is_closed.clone();
    let service = Service::start(move |request| match request.number {
        _ if closed.load(SeqCst) => "503\nRetry-After: 86400".into(),
        5 => "429\nRetry-After: 2".into(),
        10 => "429\nRetry-After: 0".into(),
        15 => format!(
            "503\nRetry-After: {}",
            (jiff::Timestamp::now() + Duration::from_secs(3)).strftime("%a, %d %b %Y %T GMT")
        ),
        _ => "200".to_owned(),
    });
    let mut case = to(&service, (0..30).map(payment));
    case.set("limit.rate = 10").run().delivered();
    let requests = service.requests();
    for refused in [5, 15] {
        // One request may have been on its way already.
        assert!(requests[refused + 2].at - requests[refused].at >= Duration::from_secs(2));
    }
    assert_eq!(requests.len(), 33);

    is_closed.store(true, SeqCst);
    let run = case.start(&[]);
    eventually("the capped wait", || run.stderr().contains("wait 1m"));
    run.signal("INT");
    run.wait().ends("stopped", 4).counts("applied=0");
}

#[test]
fn a_wrong_url_stops_the_run_and_the_mended_job_runs() {
    let service = Service::start(|request| if request.target == "POST /pay" { 200 } else { 404 });
    let mut case = to(&service, (0..200).map(payment));
    for (url, cause) in [
        (format!("app:s3cret@{}/pay?token=s3cret", closed_port()), "Connection refused"),
        (format!("{}/wrong", service.address), "404"),
    ] {
        let outcome = case
            .set(&format!("errors.retries = 1\nsink.url = 'http://{url}'"))
            .run()
            .ends("failed", 1)
            .counts("failed=0 in_doubt=0");
        assert!(!outcome.says(cause).to_string().contains("s3cret"));
    }
    case.set("sink.url = 'localhost:8080/pay'").run().refused("not an HTTP URL");
    case.set(&format!("sink.url = 'http://{}/pay'", service.address)).run().delivered().counts("applied=200");
}

#[test]
fn a_service_that_is_not_up_yet_is_waited_for() {
    let (address, mut case) = (closed_port(), Case::new(Engine::Sqlite, 1));
    case.topic.write((0..5).map(payment));
    let run = case.with_sink(&format!("type = 'http', url = 'http://{address}/'")).start(&[]);
    eventually("a refused connection", || run.stderr().contains("cannot connect"));
    let service = Service::start_at(&address, |_| 200);
    run.wait().delivered();
    assert_eq!(service.payments(), [0, 1, 2, 3, 4]);
}
