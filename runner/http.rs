//! A client for `GET` over HTTP/1.1. It talks only to the address that it is given: no proxy, and no redirect.
//!
//! The usual clients can neither half-close a request, which is what ends a Go profile, nor be cancelled in a wait.
//! The usual parsers of URLs refuse or rewrite some paths, which must reach the server as they are written.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::problem::Problem;

const LONGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 128;

/// A request that has been sent. One thread may wait for the response while another half-closes it.
pub struct Request(TcpStream);

/// A response whose body is still to come.
pub struct Response<'a> {
    pub status: u16,
    framing: Framing,
    reader: BufReader<TimedReader<'a>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    /// As written: the host, and perhaps a port.
    authority: String,
    host: String,
    port: u16,
    /// The path and the query. It starts with `/`.
    pub path: String,
}

/// What ends a wait.
#[derive(Clone, Copy)]
pub struct WaitLimit<'a> {
    pub deadline: Option<Instant>,
    /// Readable when the wait is cancelled.
    pub cancel: BorrowedFd<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the request was given up")]
    Cancelled,
    #[error("the server did not answer in time")]
    TimedOut,
    #[error("the connection was dropped before the response was whole")]
    Dropped,
    /// Any other failure. The message is its reason.
    #[error(transparent)]
    Failed(#[from] Problem),
}

enum Framing {
    Length(u64),
    Chunked,
    UntilClosed,
}

struct TimedReader<'a> {
    stream: &'a TcpStream,
    wait_limit: WaitLimit<'a>,
}

impl Request {
    pub fn send(url: &Url, wait_limit: WaitLimit<'_>) -> Result<Self, Error> {
        let stream = connect((&*url.host, url.port), wait_limit)?;
        let Url { path, authority, .. } = url;
        let head =
            format!("GET {path} HTTP/1.1\r\nHost: {authority}\r\nUser-Agent: runner\r\nConnection: close\r\n\r\n");
        // A new socket's buffer has room for it.
        (&stream).write_all(head.as_bytes())?;
        Ok(Self(stream))
    }

    /// Shuts the writing side. Go's server then stops what it was asked to do, and sends what it has.
    pub fn half_close(&self) {
        // If the connection is gone, the reader will say so.
        let _ = self.0.shutdown(Shutdown::Write);
    }

    /// Waits until the server begins to answer one of `requests`, and tells which. It reads nothing. The status comes
    /// with it, or 0 if what has come is none.
    pub fn first_answered(requests: &[&Self], wait_limit: WaitLimit<'_>) -> Result<(usize, u16), Error> {
        let first = wait_limit.wait_any(&Vec::from_iter(requests.iter().map(|it| it.0.as_fd())), PollFlags::IN)?;
        let mut start = [0; "HTTP/1.1 200 ".len()];
        let length = requests[first].0.peek(&mut start).unwrap_or(0);
        let mut parsed = httparse::Response::new(&mut []);
        Ok((first, parsed.parse(&start[..length]).ok().and(parsed.code).unwrap_or(0)))
    }

    pub fn response<'a>(&'a self, wait_limit: WaitLimit<'a>) -> Result<Response<'a>, Error> {
        let mut reader = BufReader::with_capacity(64 << 10, TimedReader { stream: &self.0, wait_limit });
        let (mut head, mut room) = (Vec::new(), LONGEST_HEAD);
        loop {
            let line = line(&mut reader, room)?;
            room -= line.len();
            head.extend(line);
            let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
            let mut parsed = httparse::Response::new(&mut headers);
            let is_whole = parsed.parse(&head).map_err(|error| malformed(&error.to_string()))?.is_complete();
            match parsed.code.filter(|_| is_whole) {
                Some(100..200) => head.clear(),
                Some(status) => return Ok(Response { status, framing: framing(status, parsed.headers)?, reader }),
                None => {}
            }
        }
    }
}

impl Response<'_> {
    /// Copies the body, of at most `limit` bytes. After an error, `to` has what came before it.
    pub fn copy_to(mut self, to: &mut dyn Write, limit: u64) -> Result<(), Error> {
        let mut room = limit;
        let mut copy = |reader: &mut BufReader<TimedReader<'_>>, length: Option<u64>| {
            let too_large = || Error::failed(format!("the response is larger than the limit of {} MiB", limit >> 20));
            if length.is_some_and(|length| length > room) {
                return Err(too_large());
            }
            let copied = io::copy(&mut reader.by_ref().take(length.unwrap_or(room)), to)?;
            room -= copied;
            match length {
                Some(length) if copied < length => Err(Error::Dropped),
                None if !reader.fill_buf()?.is_empty() => Err(too_large()),
                _ => Ok(()),
            }
        };
        match self.framing {
            Framing::Length(length) => copy(&mut self.reader, Some(length)),
            Framing::UntilClosed => copy(&mut self.reader, None),
            Framing::Chunked => loop {
                match httparse::parse_chunk_size(&line(&mut self.reader, LONGEST_HEAD)?) {
                    Ok(httparse::Status::Complete((_, 0))) => return Ok(()),
                    Ok(httparse::Status::Complete((_, length))) => copy(&mut self.reader, Some(length))?,
                    _ => return Err(malformed("a chunk has no size")),
                }
                if line(&mut self.reader, LONGEST_HEAD)? != b"\r\n" {
                    return Err(malformed("a chunk is longer than its size"));
                }
            },
        }
    }
}

/// Connects to the first of a host's addresses that accepts. The stream does not block.
pub fn connect(address: impl ToSocketAddrs, wait_limit: WaitLimit<'_>) -> Result<TcpStream, Error> {
    let connect_to = |address: SocketAddr| {
        let refused = |errno: Errno| Error::Failed(Problem::io(&format!("cannot connect to {address}"), &errno.into()));
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None).map_err(refused)?;
        match rustix::net::connect(&socket, &address) {
            Err(Errno::INPROGRESS) => wait_limit.wait(socket.as_fd(), PollFlags::OUT)?,
            connected => connected.map_err(refused)?,
        }
        rustix::net::sockopt::socket_error(&socket).flatten().map_err(refused)?;
        let stream = TcpStream::from(socket);
        // While nothing listens on a local port, the kernel may give the client that very port.
        if stream.local_addr().is_ok_and(|own| own == address) { Err(refused(Errno::CONNREFUSED)) } else { Ok(stream) }
    };
    let mut result = Err(Error::failed("the host has no address"));
    for address in address.to_socket_addrs()? {
        result = connect_to(address);
        if !matches!(result, Err(Error::Failed(_))) {
            break;
        }
    }
    result
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let wrong = |why: &str| {
            Problem::input(format!("this address {why}")).help("write it like `http://127.0.0.1:8080/path`")
        };
        let rest = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest.split('#').next().unwrap_or(rest),
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("https") => {
                return Err(wrong("needs TLS, which the runner lacks"));
            }
            _ => return Err(wrong("does not start with `http://`")),
        };
        if !rest.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(wrong("has a space or another character that must be percent-escaped"));
        }
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(wrong("has a user's name, which the runner cannot send"));
        }
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| wrong("has a port that is no number up to 65535"))?),
            None => (authority, 80),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        if host.is_empty() {
            return Err(wrong("has no host"));
        }
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        Ok(Self { authority: authority.to_owned(), host: host.to_owned(), port, path })
    }

    /// Its port, if it names this host.
    pub fn local_port(&self) -> Option<u16> {
        let is_local = self.host.parse().map_or(self.host == "localhost", |it: IpAddr| it.is_loopback());
        is_local.then_some(self.port)
    }

    /// Another path on the same server.
    pub fn with_path(&self, path: String) -> Self {
        Self { path, ..self.clone() }
    }
}

impl<'a> WaitLimit<'a> {
    /// A limit of `time` from now.
    pub fn new(time: Duration, cancel: BorrowedFd<'a>) -> Self {
        Self { deadline: Instant::now().checked_add(time), cancel }
    }

    pub fn wait(&self, file: BorrowedFd<'_>, ready: PollFlags) -> Result<(), Error> {
        self.wait_any(&[file], ready).map(drop)
    }

    /// Waits for the deadline.
    pub fn sleep(&self) -> Result<(), Error> {
        self.wait_any(&[], PollFlags::IN)
            .map(drop)
            .or_else(|end| if end == Error::TimedOut { Ok(()) } else { Err(end) })
    }

    /// Tells which of `files` is ready. The limits come first, so that an endless stream cannot outlast them.
    fn wait_any(&self, files: &[BorrowedFd<'_>], ready: PollFlags) -> Result<usize, Error> {
        loop {
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let mut events = vec![PollFd::new(&self.cancel, PollFlags::IN)];
            events.extend(files.iter().map(|file| PollFd::new(file, ready)));
            match poll(&mut events, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
                Err(Errno::INTR) => continue,
                polled => polled.map_err(io::Error::from)?,
            };
            match events.iter().position(|event| !event.revents().is_empty()) {
                Some(0) => return Err(Error::Cancelled),
                _ if left.is_some_and(|left| left.is_zero()) => return Err(Error::TimedOut),
                Some(position) => return Ok(position - 1),
                None => {}
            }
        }
    }
}

fn framing(status: u16, headers: &[httparse::Header<'_>]) -> Result<Framing, Error> {
    let value = |name: &str| {
        let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(header.value).trim().to_ascii_lowercase())
    };
    match (value("transfer-encoding").as_deref(), value("content-length")) {
        _ if matches!(status, 204 | 304) => Ok(Framing::Length(0)),
        (Some("chunked"), _) => Ok(Framing::Chunked),
        (Some(_), _) => Err(malformed("an unknown Transfer-Encoding")),
        (None, Some(length)) => length.parse().map(Framing::Length).map_err(|_| malformed("a wrong Content-Length")),
        (None, None) => Ok(Framing::UntilClosed),
    }
}

fn line(reader: &mut impl BufRead, longest: usize) -> Result<Vec<u8>, Error> {
    let mut line = Vec::new();
    match reader.take(longest as u64).read_until(b'\n', &mut line)? {
        _ if line.ends_with(b"\n") => Ok(line),
        length if length == longest => Err(malformed("a line without end")),
        _ => Err(Error::Dropped),
    }
}

fn malformed(what: &str) -> Error {
    Error::failed(format!("the response is not HTTP/1: {what}"))
}

impl Read for TimedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.wait_limit.wait(self.stream.as_fd(), PollFlags::IN).map_err(io::Error::other)?;
            match self.stream.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
    }
}

impl Error {
    pub fn failed(why: impl Into<String>) -> Self {
        Self::Failed(Problem::run(why))
    }

    pub fn problem(&self) -> Problem {
        if let Self::Failed(problem) = self { problem.clone() } else { Problem::run(self.to_string()) }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::Dropped,
            _ => Self::Failed(Problem::of(&error.into())),
        })
    }
}

/// Shows an address without its query, which may hold a secret.
impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "http://{}{}", self.authority, self.path.split('?').next().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests;
