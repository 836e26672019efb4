use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Stands between kreplay and a server on loopback, and breaks the connection on request.
pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// So many of the next COMMITs of writes reach the server, and their answers do not come back.
    commits_to_cut: AtomicUsize,
    /// Holds a COMMIT of writes back for as long as it is set.
    holds_commit: AtomicBool,
    commits_held: AtomicUsize,
    bytes_answered: AtomicUsize,
    is_frozen: AtomicBool,
    holds_answers: AtomicBool,
    is_down: AtomicBool,
    sockets: Mutex<Vec<TcpStream>>,
}

fn contains(bytes: &[u8], word: &[u8]) -> bool {
    bytes.windows(word.len()).any(|window| window == word)
}

impl Proxy {
    pub fn to(server: &str) -> Self {
        Self::start(server, false)
    }

    /// Also puts its own port wherever the broker names itself, so that clients keep coming through it.
    pub fn to_broker(server: &str) -> Self {
        Self::start(server, true)
    }

    fn start(server: &str, is_broker: bool) -> Self {
        let (listener, server, shared) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned(), Arc::<Shared>::default());
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), shared: shared.clone() };
        let named = |address: &str| {
            [&b"127.0.0.1"[..], &address.rsplit(':').next().unwrap().parse::<u32>().unwrap().to_be_bytes()].concat()
        };
        let rename = is_broker.then(|| (named(&server), named(&proxy.address)));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.is_down.load(SeqCst)) {
                let Ok(upstream) = TcpStream::connect(&server) else { continue };
                let copy =
                    |socket: &TcpStream| socket.try_clone().inspect(|socket| _ = socket.set_nodelay(true)).unwrap();
                shared.sockets.lock().unwrap().extend([copy(&client), copy(&upstream)]);
                for (from, to, is_answer) in [(copy(&client), copy(&upstream), false), (upstream, client, true)] {
                    let rename = rename.clone().filter(|_| is_answer);
                    let shared = shared.clone();
                    std::thread::spawn(move || shared.forward(from, to, is_answer, rename));
                }
            }
        });
        proxy
    }

    pub fn cut_after_commits(&self, commits: usize) {
        self.shared.commits_to_cut.store(commits, SeqCst);
    }

    pub fn commits_left_to_cut(&self) -> usize {
        self.shared.commits_to_cut.load(SeqCst)
    }

    pub fn hold_commit(&self, holds: bool) {
        self.shared.holds_commit.store(holds, SeqCst);
    }

    pub fn has_held_a_commit(&self) -> bool {
        self.shared.commits_held.load(SeqCst) > 0
    }

    pub fn freeze(&self, is_frozen: bool) {
        self.shared.is_frozen.store(is_frozen, SeqCst);
    }

    /// Requests still reach the server.
    pub fn hold_answers(&self, holds: bool) {
        self.shared.holds_answers.store(holds, SeqCst);
    }

    pub fn bytes_answered(&self) -> usize {
        self.shared.bytes_answered.load(SeqCst)
    }

    pub fn cut_all(&self) {
        self.shared.sockets.lock().unwrap().drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    pub fn take_down(&self, is_down: bool) {
        self.shared.is_down.store(is_down, SeqCst);
        self.cut_all();
    }
}

impl Shared {
    fn forward(&self, mut from: TcpStream, mut to: TcpStream, is_answer: bool, rename: Option<(Vec<u8>, Vec<u8>)>) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &mut buffer[..length];
            self.bytes_answered.fetch_add(if is_answer { length } else { 0 }, SeqCst);
            // A look-up's COMMIT ends a long message; that of a write comes alone.
            let is_commit = length < 100 && contains(bytes, b"COMMIT") && !is_answer;
            self.commits_held.fetch_add(usize::from(is_commit && self.holds_commit.load(SeqCst)), SeqCst);
            while self.is_frozen.load(SeqCst)
                || is_answer && self.holds_answers.load(SeqCst)
                || is_commit && self.holds_commit.load(SeqCst)
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            if let Some((old, new)) = &rename {
                while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
                    bytes[at..at + old.len()].copy_from_slice(new);
                }
            }
            if is_commit && self.commits_to_cut.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
                _ = from.shutdown(Shutdown::Both);
            }
            if to.write_all(bytes).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    }
}
