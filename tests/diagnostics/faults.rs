//! Servers that misbehave.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::{ARTIFACTS, files};
use crate::support::{Folder, Outcome, column, values};

const OK: &str = "HTTP/1.1 200 OK\r\n";
const TRACE: &str = "go 1.26 trace\0\0\0 and its events";

/// A server that lives as long as the tests, and the paths that it was asked for.
struct Mock {
    url: String,
    asked: Arc<Mutex<Vec<String>>>,
}

/// What a mock does once it has answered.
#[derive(Clone, Copy, PartialEq)]
enum Then {
    Closes,
    Stalls,
    /// It sends the last chunk when the client half-closes.
    Ends,
}

impl Mock {
    fn new(answer: impl Into<Vec<u8>>, then: Then) -> Self {
        Self::in_turn(vec![answer.into()], then)
    }

    /// It gives each of the answers, and then starts again.
    fn in_turn(answers: Vec<Vec<u8>>, then: Then) -> Self {
        let (listener, mut answers) = (TcpListener::bind("127.0.0.1:0").unwrap(), answers.into_iter().cycle());
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), asked: Arc::default() };
        let asked = Arc::clone(&mock.asked);
        let serve = move |mut stream: TcpStream| {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            asked
                .lock()
                .unwrap()
                .extend(Vec::from_iter(head).first().map(|line| line.split(' ').nth(1).unwrap().into()));
            stream.write_all(&answers.next()?).ok()?;
            if then == Then::Ends {
                io::copy(&mut stream, &mut io::sink()).and_then(|_| stream.write_all(b"0\r\n\r\n")).ok()?;
            }
            (then == Then::Stalls).then_some(stream)
        };
        std::thread::spawn(move || Vec::from_iter(listener.incoming().flatten().filter_map(serve)));
        mock
    }

    /// Beside a diagnostic that works.
    fn scenario(&self, kind: &str, timeout: &str) -> String {
        format!(
            "workloads: {{w: {{shell: true, command: '[ -z \"$F\" ] || echo good >$F'}}}}
run: {{rounds: 1, warmup: 0}}
diagnostics:
  d: {{type: {kind}, http: '{}', timeout: {timeout}}}
  good: {{type: perf, env: {{F: '{{{{ file }}}}'}}}}",
            self.url
        )
    }
}

fn chunked(text: &str) -> String {
    format!("{OK}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{text}\r\n", text.len())
}

#[track_caller]
fn assert_missing(mock: &Mock, kind: &str, timeout: &str, reason: &str) {
    let folder = Folder::new();
    folder.run(&mock.scenario(kind, timeout), &[]).exits(0).says(reason);
    let record = folder.record();
    assert!(record["samples"][0]["missing"]["d"].as_str().unwrap().contains(reason));
    assert_eq!(record["samples"][0]["missing"]["trace-bytes"].is_string(), kind == "trace");
    assert_eq!(values(&record, "default", "wall-time").len(), 1);
    assert_eq!(files(&folder, ARTIFACTS), ["good-perf.data"]);
    assert_eq!(files(&folder, "out"), ["artifacts", "record.json", "scenario.yaml"]);
}

#[test]
fn an_error_a_drop_or_nonsense_makes_only_that_diagnostic_missing() {
    let elsewhere = Mock::new("", Then::Closes);
    for (answer, reason) in [
        ("HTTP/1.1 404 Not Found\r\n\r\nno such page\n".to_owned(), "answered 404: no such page"),
        (format!("HTTP/1.1 302 Found\r\nLocation: {}\r\n\r\n", elsewhere.url), "no redirect is followed"),
        (chunked(TRACE), "dropped"),
        (format!("{OK}\r\n<html>Welcome</html>"), "cannot be used"),
    ] {
        for kind in ["cpu", "heap", "trace"] {
            assert_missing(&Mock::new(answer.clone(), Then::Closes), kind, "60s", reason);
        }
    }
    assert!(elsewhere.asked.lock().unwrap().is_empty());
}

#[test]
fn a_profile_has_a_limit_before_and_after_decompression() {
    let mut bomb = flate2::write::GzEncoder::new(format!("{OK}\r\n").into_bytes(), flate2::Compression::fast());
    bomb.write_all(&vec![0; 65 << 20]).unwrap();
    assert_missing(&Mock::new(bomb.finish().unwrap(), Then::Closes), "heap", "60s", "64 MiB after decompression");
    let promise = format!("{OK}Content-Length: 70000000\r\n\r\n");
    assert_missing(&Mock::new(promise, Then::Stalls), "heap", "60s", "larger than the limit of 64 MiB");
}

#[test]
fn a_stalled_server_is_given_up() {
    let stalled = Mock::new("", Then::Stalls);
    for kind in ["cpu", "trace"] {
        assert_missing(&stalled, kind, "50ms", "did not answer in time");
    }
    let (folder, stalled) = (Folder::new(), Mock::new(format!("{OK}\r\nhalf"), Then::Stalls));
    folder.run(&stalled.scenario("heap", "200ms"), &["--rounds", "6"]).exits(0);
    let reasons = column(&column(&folder.record()["samples"], "missing"), "d");
    assert_eq!(reasons, json!(vec!["the server did not answer in time"; 6]));
    assert!(stalled.asked.lock().unwrap().len() <= 3);
}

#[test]
fn a_trace_is_one_long_request_that_takes_no_proxy() {
    let (folder, proxy, server) = (Folder::new(), Mock::new("", Then::Closes), Mock::new(chunked(TRACE), Then::Ends));
    let mut command = folder.run_command(&server.scenario("trace", "60s"), &["--rounds", "3"]);
    Outcome::of(command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &proxy.url)))).exits(0);
    assert_eq!(folder.read(&format!("{ARTIFACTS}/d-runtime.trace")), TRACE);
    assert_eq!(values(&folder.record(), "default", "trace-bytes"), [TRACE.len() as f64]);
    // If the first is slow to answer, a second tests whether it has begun.
    let asked = server.asked.lock().unwrap();
    assert!(asked.len() <= 2 && asked.iter().all(|path| path == "/debug/pprof/trace?seconds=86400"), "{asked:?}");
    assert!(proxy.asked.lock().unwrap().is_empty());
}

#[test]
fn the_two_requests_for_a_cpu_profile_go_out_together_and_either_may_be_refused() {
    let profile = [format!("{OK}\r\n").into_bytes(), crate::profile::reports::pprof(&[("main", 200)])].concat();
    // A runner that gave the first a head start, in which the server would record no load, would meet this refusal
    // before it had sent the second.
    let refusal = b"HTTP/1.1 500 Internal Server Error\r\n\r\nprofiling already in use".to_vec();
    let (folder, server) = (Folder::new(), Mock::in_turn(vec![profile.clone(), refusal, profile], Then::Closes));
    folder.run(&server.scenario("cpu", "60s"), &[]).exits(0);
    let paths = [2, 86400, 86400].map(|seconds| format!("/debug/pprof/profile?seconds={seconds}"));
    assert_eq!(*server.asked.lock().unwrap(), paths);
    assert_eq!(folder.record()["artifacts"][1]["sampling"]["samples"], 200);
}

#[test]
fn a_trace_that_goes_on_is_cut_off_and_kept() {
    let folder = Folder::new();
    folder.run(&Mock::new(chunked(TRACE), Then::Stalls).scenario("trace", "1s"), &[]).exits(0).says("is cut off");
    assert_eq!(folder.read(&format!("{ARTIFACTS}/d-runtime.trace")), TRACE);
    assert!(folder.record()["samples"][0]["missing"]["trace-bytes"].is_string());
}
