use super::Scratch;
use crate::symbols::Elf;

/// The offset, or the error and its advice.
fn find(scratch: &Scratch, binary: &str, function: &str) -> Result<u64, String> {
    let found = Elf::open(&scratch.path(binary), binary).unwrap().function_offset(function);
    found.map_err(|problem| format!("{problem}; {}", problem.help.as_deref().unwrap_or_default()))
}

#[track_caller]
fn assert_refused(found: Result<u64, String>, message: &str) {
    assert!(found.as_ref().is_err_and(|error| error.contains(message)), "{found:?}");
}

#[test]
fn cpp_is_named_as_in_its_source_with_or_without_the_symbol_table() {
    let scratch = Scratch::with(
        "c++ -O1 -g -no-pie -o app $NATIVE
        objcopy --only-keep-debug app app.debug
        objcopy --strip-all --add-gnu-debuglink=app.debug app split",
    );
    for binary in ["app", "split"] {
        for (function, symbol) in [
            ("_ZN4text5parseEi", "_ZN4text5parseEi"),
            ("text::parse", "_ZN4text5parseEi"),
            ("text::print(double)", "_ZN4text5printEd"),
            ("text::twice<int>", "_ZN4text5twiceIiEET_S1_"),
            ("text::Reader::next()const", "_ZNK4text6Reader4nextEv"),
            ("text::Reader::operator[]", "_ZNK4text6ReaderixEi"),
            ("unexported", "unexported"),
            ("bare", "bare"),
        ] {
            assert_eq!(find(&scratch, binary, function), Ok(scratch.offset("app", symbol)), "{binary}:{function}");
        }
        for (function, message) in [
            ("text::print", "has 2 functions named `text::print`"),
            ("text::print", "for `text::print(double)`"),
            ("parse", "did you mean `text::parse`?"),
            ("text::prase", "did you mean `text::parse`?"),
            ("text::twice", "such as `text::twice<int>`, or all of them as `text::twice<*`"),
            ("text::middle", "always inlined"),
            ("float", "has no function"),
            ("0x1", "no function of"),
        ] {
            assert_refused(find(&scratch, binary, function), message);
        }
    }
    assert_refused(find(&scratch, "app.debug", "text::parse"), "does not hold its code");
}

#[test]
fn a_part_that_the_optimizer_split_off_is_not_the_function() {
    let scratch = Scratch::with(
        "c++ -O1 -o app $NATIVE
        objcopy --redefine-sym f=_ZN4text5parseEi.cold --redefine-sym unexported=unexported.isra.0 app parts",
    );
    assert_eq!(find(&scratch, "parts", "text::parse"), Ok(scratch.offset("app", "_ZN4text5parseEi")));
    assert_refused(find(&scratch, "parts", "unexported"), "changed copy of it, `unexported.isra.0`");
}

#[test]
fn abi_tags_are_optional_and_deleting_destructors_and_plain_labels_are_explained() {
    let scratch = Scratch::with(
        r#"echo '[[gnu::abi_tag("v2")]] int label(int x) { return x; }
            struct Shape { virtual ~Shape(); }; Shape::~Shape() {} int main() {} asm("plain: ret");' >app.cc
        c++ -o app app.cc"#,
    );
    for function in ["label", "label(int)", "label[abi:v2]", "label[abi:v2](int)"] {
        assert_eq!(find(&scratch, "app", function), Ok(scratch.offset("app", "_Z5labelB2v2i")), "{function}");
    }
    assert_refused(find(&scratch, "app", "Shape::~Shape"), "for `delete` with `Shape::~Shape()`");
    assert_refused(find(&scratch, "app", "plain"), "`.type plain, @function`");
}

#[test]
fn a_versioned_name_means_its_default_version() {
    let scratch = Scratch::with(
        r#"echo 'int before(void) { return 1; } int now(void) { return 2; }
            asm(".symver before, get@V1"); asm(".symver now, get@@V2");' >get.c
        echo 'V1 { get; }; V2 { get; } V1;' >versions
        cc -shared -fPIC -Wl,--version-script=versions -o versioned get.c
        strip -o stripped versioned"#,
    );
    let now = find(&scratch, "versioned", "now");
    assert!(now.is_ok() && now != find(&scratch, "versioned", "before"));
    assert_eq!([find(&scratch, "versioned", "get"), find(&scratch, "stripped", "get")], [now.clone(), now]);
}

#[test]
fn rust_is_named_without_its_hash() {
    let scratch = Scratch::with(r#"rustc -O --crate-name=app "${NATIVE%.cc}.rs""#);
    let symbol = scratch.run("nm app | grep -o '_[ZR].*3app4main.*'");
    assert_eq!(find(&scratch, "app", "app::main"), Ok(scratch.offset("app", symbol.trim())));
    scratch.run(
        "echo 'struct S; impl Drop for S { fn drop(&mut self) {} } fn main() { let _s = S; }' >traits.rs; rustc traits.rs",
    );
    assert_refused(
        find(&scratch, "traits", "traits::S::drop"),
        "did you mean `<traits::S as core::ops::drop::Drop>::drop`?",
    );
}

#[test]
fn go_needs_no_symbol_table() {
    let scratch = Scratch::with("go build -o app $GO; strip -o stripped app");
    for function in ["main.(*server).Handle", "main.main", "runtime.mallocgc"] {
        assert_eq!(find(&scratch, "stripped", function), Ok(scratch.offset("app", function)));
    }
    assert_refused(find(&scratch, "stripped", "Handle"), "did you mean `main.(*server).Handle`?");
    assert_refused(find(&scratch, "stripped", "main.nothing_like_it"), "always inlined");
}
