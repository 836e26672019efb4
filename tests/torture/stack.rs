//! Three brokers and two databases of the torture's own.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::support::{OWN_STACK, unique};

pub struct Stack {
    folder: Arc<str>,
    /// One broker at a time, so that no acknowledged record can be lost.
    restart: Mutex<Option<JoinHandle<()>>>,
}

fn run(folder: &str, args: &[&str]) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stack"));
    let output = command
        .args(args)
        .env("KREPLAY_STACK", folder)
        .env("KREPLAY_STACK_SERVICES", "kafka kafka2 kafka3 postgres mariadb")
        .output()
        .unwrap();
    assert!(output.status.success(), "tests/stack {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Stack {
    pub fn up() -> Self {
        let stack = Self {
            folder: std::env::temp_dir().join(unique("kreplay-torture")).to_str().unwrap().into(),
            restart: Mutex::default(),
        };
        let variables = stack.run(&["up"]);
        let variables = variables.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        OWN_STACK.set(variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()).unwrap();
        stack
    }

    pub fn run(&self, args: &[&str]) -> String {
        run(&self.folder, args)
    }

    /// Begins a restart, unless another broker is still in one.
    pub fn restart_broker(&self, name: &'static str, signal: &'static str) -> bool {
        let mut restart = self.restart.lock().unwrap();
        if restart.as_ref().is_some_and(|restart| !restart.is_finished()) {
            return false;
        }
        let folder = self.folder.clone();
        let previous = restart.replace(std::thread::spawn(move || {
            run(&folder, &["stop", name, signal]);
            run(&folder, &["start", name]);
            // Time to catch up, and to take its partitions back.
            std::thread::sleep(std::time::Duration::from_secs(6));
        }));
        previous.into_iter().for_each(|previous| previous.join().unwrap());
        true
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        _ = self.restart.get_mut().ok().and_then(Option::take).map(JoinHandle::join);
        self.run(&["down"]);
    }
}
