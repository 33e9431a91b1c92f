//! Debug information as distributions and toolchains ship it. Each form must give what the plain one gives.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use super::{frames, functions, symbolize, tool};
use crate::support::{Folder, Outcome, has_root, values};

const HEADER: &str = "extern volatile long sink;
struct shared { long a, b, c, d; char name[8]; struct shared *next; };
static inline __attribute__((always_inline)) void tucked_in(struct shared *it) {
    sink = it->a;
    sink += it->b;
}\n";
/// It calls `tucked_in` 5 times, through two inlined copies.
const PROGRAM: &str = "#include \"shared.h\"
volatile long sink;
struct shared one;
static __attribute__((noinline)) void outer(void) {
    tucked_in(&one);
}
int main(void) {
    for (volatile int i = 0; i < 4; i++) outer();
    tucked_in(&one);
}\n";

const DWZ: &str = "cc -O1 -g app.c -o app; cp app twin; dwz -m $PWD/common app twin";
const FORMS: [&str; 8] = [
    "cc -O1 -g app.c -o app; objcopy --compress-debug-sections=zstd app",
    DWZ,
    // As Fedora has it: the debug file names the shared one by a relative path.
    "cc -O1 -g app.c -o app; cp app twin; mkdir .debug .dwz; dwz -m .dwz/common -M ../.dwz/common app twin
     objcopy --only-keep-debug --compress-debug-sections app .debug/app.debug
     objcopy --strip-all --add-gnu-debuglink=.debug/app.debug app",
    "cc -O1 -g app.c -o app; cp app twin; dwz -5 -m common app twin",
    "cc -O1 -gdwarf-5 -gsplit-dwarf -fdebug-types-section app.c -o app",
    "cc -O1 -gdwarf-4 -gsplit-dwarf -gz app.c -o app",
    "cc -O1 -gdwarf-4 -gsplit-dwarf app.c -o app; llvm-dwp -e app -o app.dwp; rm *.dwo",
    // Built in a folder that has gone.
    "mkdir old; cp app.c shared.h old; (cd old; clang -O1 -gdwarf-5 -gsplit-dwarf -c app.c; clang app.o -o app)
     mv old/app old/app.dwo .; rm -r old",
];

fn built(script: &str) -> Folder {
    let folder = Folder::new();
    tool(folder.write("shared.h", HEADER).write("app.c", PROGRAM), &["sh", "-ec", script]);
    folder
}

/// The first instruction of `outer`, in the file that has the symbols.
fn outer(folder: &Folder) -> u64 {
    let named = [".debug/app.debug", "whole", "app"].into_iter().find(|it| folder.path(it).exists());
    functions(folder, named.unwrap())["outer"].0
}

fn answer(folder: &Folder) -> String {
    let frame = |it: &&serde_json::Value| {
        format!("{} {}:{}", it["function"], it["file"].as_str().unwrap_or("").rsplit('/').next().unwrap(), it["line"])
    };
    Vec::from_iter(frames(&symbolize(folder, "app", &[outer(folder)])[0]).iter().map(frame)).join(", ")
}

const EXPECTED: &str = r#""tucked_in" shared.h:4, "outer" app.c:5"#;

#[test]
fn every_form_gives_inlined_calls_and_lines_to_addresses_and_to_probes() {
    let is_probed = has_root() && cfg!(target_arch = "x86_64");
    for script in FORMS {
        let folder = built(script);
        assert_eq!(answer(&folder), EXPECTED, "{script}");
        if is_probed {
            let scenario = "workloads: {w: {command: ./app}}\nprobes: {p: {uprobe: './app:tucked_in'}}";
            folder.run(scenario, &["--rounds", "1", "--plugin", "json"]).exits(0);
            assert_eq!(values(&folder.record(), "default", "p.calls"), [5.0], "{script}");
        }
    }
}

#[test]
fn a_part_that_is_missing_or_from_another_build_is_named() {
    let other = "cc -O1 -g -gsplit-dwarf -c app.c; cc app.o -o app; cc -O0 -Douter=other -g -gsplit-dwarf -c app.c";
    for (script, part) in [(&*format!("{DWZ}; rm common"), "/common"), (other, "/app.dwo")] {
        let folder = built(script);
        let outcome = folder.runner(&["symbolize", "app", &format!("{:x}", outer(&folder))]).exits(0);
        assert!(
            !outcome.stdout.contains("other")
                && !outcome.stdout.contains("inlined into")
                && !outcome.stdout.contains("outer at shared.h"),
            "{outcome:?}"
        );
        outcome.prints("outer").says(&format!("{part}, which is missing or from another build"));
    }
}

#[test]
fn mini_debug_info_names_functions_for_addresses_and_for_probes() {
    let folder = built(
        "cc -O1 app.c -o whole; objcopy --only-keep-debug whole mini; objcopy -S -K outer mini; xz mini
         objcopy -S --add-section .gnu_debugdata=mini.xz whole app",
    );
    assert_eq!(answer(&folder), r#""outer" :null"#);
    if has_root() {
        folder
            .run("workloads: {w: {command: ./app}}\nprobes: {p: {uprobe: './app:outer'}}", &["--rounds", "1"])
            .exits(0);
        assert_eq!(values(&folder.record(), "default", "p.calls"), [4.0]);
    }
    tool(&folder, &["sh", "-ec", "truncate -s 200 mini.xz; objcopy --update-section .gnu_debugdata=mini.xz app"]);
    assert_eq!(symbolize(&folder, "app", &[outer(&folder)])[0]["reason"], "the file is stripped");
}

/// Serves files by their build ids on loopback, until the test ends. Gives its address, and the paths that it is asked for.
fn debuginfod(folder: &Folder, files: &[&str]) -> (String, mpsc::Receiver<String>) {
    let served = Vec::from_iter(files.iter().map(|name| {
        let notes = tool(folder, &["readelf", "--notes", name]);
        let id = notes.split_once("Build ID: ").unwrap().1.split_whitespace().next().unwrap();
        (format!("/buildid/{id}/debuginfo"), std::fs::read(folder.path(name)).unwrap())
    }));
    let (listener, (sender, asked)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head =
                Vec::from_iter(BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap();
            let found = served.iter().find(|(own, _)| own == path);
            let (status, body) = found.map_or(("404 Not Found", &[][..]), |(_, file)| ("200 OK", file));
            let _ = sender.send(path.to_owned());
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
            stream.write_all(body).unwrap();
        }
    });
    (address, asked)
}

#[test]
fn debuginfod_gives_a_debug_file_and_its_shared_part_only_where_it_is_set() {
    let folder = built(&format!("{DWZ}; mv app whole; mv common served; strip -o app whole"));
    let (server, asked) = debuginfod(&folder, &["whole", "served"]);
    let mut command = folder.command(&["symbolize", "app", &format!("{:x}", outer(&folder))]);
    command.env("DEBUGINFOD_CACHE_PATH", folder.path("cache")).env("no_proxy", "127.0.0.1");
    Outcome::of(&mut command).exits(0).prints("the file is stripped");
    assert_eq!(asked.try_iter().count(), 0);

    command.env("DEBUGINFOD_URLS", server);
    for requests in [2, 0] {
        Outcome::of(&mut command).exits(0).prints("tucked_in at ").prints("inlined into outer at ");
        assert_eq!(asked.try_iter().count(), requests);
    }
    Outcome::of(command.env("PATH", "/absent")).exits(0).says("`debuginfod-find` is not installed");
}
