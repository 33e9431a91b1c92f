use std::net::TcpListener;
use std::os::unix::net::UnixStream;

use super::*;

/// Serves one connection, from the end of the request's head on.
fn server(serve: impl FnOnce(TcpStream) + Send + 'static) -> Url {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    std::thread::spawn(move || {
        let stream = listener.accept().unwrap().0;
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        serve(stream);
    });
    url
}

fn within(seconds: f64, cancel: &UnixStream) -> WaitLimit<'_> {
    WaitLimit::new(Duration::from_secs_f64(seconds), cancel.as_fd())
}

fn read(request: &Request, wait_limit: WaitLimit<'_>) -> Result<String, Error> {
    let response = request.response(wait_limit)?;
    let mut text = format!("{} ", response.status).into_bytes();
    response.copy_to(&mut text, 10)?;
    Ok(String::from_utf8(text).unwrap())
}

#[test]
fn a_body_is_whole_or_an_error() {
    const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n";
    let (cancel, _open) = UnixStream::pair().unwrap();
    for (head, body, expected) in [
        ("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n", "abcdef", "200 abc"),
        ("HTTP/1.0 404\n\n", "0123456789", "404 0123456789"),
        ("HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 302 Found\r\nLocation: /next\r\n\r\n", "", "302 "),
        (CHUNKED, "2;x=y\r\nab\r\n1\r\nc\r\n0\r\n\r\n", "200 abc"),
        (CHUNKED, "2\r\nab\r\n", "dropped"),
        (CHUNKED, "1\r\nab\r\n", "longer than its size"),
        (CHUNKED, "6\r\nabcdef\r\n6\r\nabcdef\r\n0\r\n\r\n", "larger than"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n", "abc", "dropped"),
        ("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "", "Content-Length"),
        ("HTTP/1.1 200 OK\r\n\r\n", "0123456789a", "larger than"),
        ("HTTP/1.1 200 OK\r\n", "", "dropped"),
        ("-ERR unknown command\r\n", "", "not HTTP/1"),
        (&"x".repeat(LONGEST_HEAD + 1), "", "without end"),
    ] {
        let text = [head, body].concat();
        let url = server(move |mut stream| drop(stream.write_all(text.as_bytes())));
        let wait_limit = within(60.0, &cancel);
        match read(&Request::send(&url, wait_limit).unwrap(), wait_limit) {
            Ok(found) => assert_eq!(found, expected),
            Err(why) => assert!(why.to_string().contains(expected), "{head:?} {body:?}: {why}"),
        }
    }
}

#[test]
fn a_wait_ends_at_the_deadline_when_cancelled_or_after_a_half_close() {
    let url = server(|mut stream| {
        stream.read_to_end(&mut Vec::new()).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nstopped").unwrap();
    });
    let ((quiet, _open), (cancelled, _)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    let request = Request::send(&url, within(60.0, &quiet)).unwrap();
    assert_eq!(read(&request, within(0.02, &quiet)), Err(Error::TimedOut));
    assert_eq!(read(&request, within(60.0, &cancelled)), Err(Error::Cancelled));
    request.half_close();
    assert_eq!(read(&request, within(60.0, &quiet)).unwrap(), "200 stopped");
}

#[test]
fn addresses_are_split_or_refused() {
    for (text, host, port, path) in [
        ("http://localhost", "localhost", 80, "/"),
        ("HTTP://127.0.0.1:8080/a/b?c=d#e", "127.0.0.1", 8080, "/a/b?c=d"),
        ("http://[::1]:81?x", "::1", 81, "/?x"),
        ("http://[::1]/", "::1", 80, "/"),
    ] {
        let url = Url::parse(text).unwrap();
        assert_eq!((&*url.host, url.port, &*url.path), (host, port, path));
    }
    for text in
        ["localhost:80", "https://a", "http://a:99999", "http://a:", "http://:1", "http://u@a", "http://a/\r\nX: y"]
    {
        assert!(Url::parse(text).is_err(), "{text}");
    }
}
