use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

/// A server on loopback that takes HTTP requests, or envelopes a line at a time, and answers as its script says.
pub struct Service {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub at: Instant,
    /// How many came before it.
    pub number: usize,
    /// How many with the same body came before it.
    pub repeat: usize,
    /// `POST /path`.
    pub target: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    /// For an envelope, its value.
    pub body: String,
}

impl Request {
    /// The number of the payment that it carries.
    pub fn payment(&self) -> usize {
        serde_json::from_str::<Value>(&self.body).unwrap()["trade_no"].as_str().unwrap()[1..].parse().unwrap()
    }
}

/// A status, then any headers a line each, then after a blank line any body. Empty cuts the connection.
type Script = dyn Fn(&Request) -> String + Send + Sync;

impl Service {
    pub fn start<T: ToString>(script: impl Fn(&Request) -> T + Send + Sync + 'static) -> Self {
        Self::start_at("127.0.0.1:0", script)
    }

    pub fn start_at<T: ToString>(address: &str, script: impl Fn(&Request) -> T + Send + Sync + 'static) -> Self {
        let (listener, script) =
            (TcpListener::bind(address).unwrap(), Arc::new(move |request: &Request| script(request).to_string()));
        let service = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = service.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, script) = (requests.clone(), script.clone());
                let mut stream = BufReader::new(stream);
                std::thread::spawn(move || while serve(&mut stream, &requests, &*script).is_some() {});
            }
        });
        service
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The most requests in any sliding second.
    pub fn busiest_second(&self) -> usize {
        let times: Vec<_> = self.requests().iter().map(|request| request.at).collect();
        (0..times.len())
            .map(|first| times[first..].partition_point(|at| (*at - times[first]).as_secs() < 1))
            .max()
            .unwrap_or(0)
    }

    /// Sorted, with repeats.
    pub fn payments(&self) -> Vec<usize> {
        let mut payments: Vec<_> = self.requests().iter().map(Request::payment).collect();
        payments.sort_unstable();
        payments
    }
}

fn serve(stream: &mut BufReader<TcpStream>, requests: &Mutex<Vec<Request>>, script: &Script) -> Option<()> {
    let first = stream.lines().next()?.ok()?;
    let envelope = if first.starts_with('{') { Some(serde_json::from_str::<Value>(&first).ok()?) } else { None };
    let (mut headers, mut body) = (HashMap::new(), String::new());
    if let Some(envelope) = &envelope {
        body = envelope["value"].as_str()?.to_owned();
    } else {
        for line in stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
            let (name, value) = line.split_once(": ")?;
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        (stream.take(length).read_to_string(&mut body).ok()? as u64 == length).then_some(())?;
    }
    let request = {
        let mut requests = requests.lock().unwrap();
        let (repeat, target) = (
            requests.iter().filter(|earlier| earlier.body == body).count(),
            first.trim_end_matches(" HTTP/1.1").into(),
        );
        let request = Request { at: Instant::now(), number: requests.len(), repeat, target, headers, body };
        requests.push(request.clone());
        request
    };
    let reply = Some(script(&request)).filter(|reply| !reply.is_empty())?;
    let (head, body) = reply.split_once("\n\n").unwrap_or((&reply, ""));
    let reply = match envelope {
        Some(envelope) => format!(
            "{}\n",
            json!({ "id": envelope["id"], "status": if head == "200" { "ok" } else { head }, "error": body })
        ),
        None => format!(
            "HTTP/1.1 {} Status{}\r\nContent-Length: {}\r\n\r\n{body}",
            &head[..3],
            head[3..].replace('\n', "\r\n"),
            body.len()
        ),
    };
    stream.get_mut().write_all(reply.as_bytes()).ok()
}
