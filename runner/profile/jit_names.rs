//! Turns what runtimes call their code into functions whose names hold no address, folder or compilation tier.
//!
//! Code that is no function of any program, such as a stub, gets a name in brackets.

use std::sync::LazyLock;

use regex::Regex;

use crate::symbols::Frame;

/// How the name of each of Python's trampolines starts.
pub const PYTHON_TAG: &str = "py::";

/// A JavaScript function with no name, or the top level of a script.
pub const ANONYMOUS: &str = "(anonymous)";

/// A kind of code, a mark for its tier, a function's name, and perhaps its script with a line and a column.
static V8_FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    let start = r"^(?:JS|LazyCompile|Function|InterpretedFunction|Script|Eval):[~^+*]?'?";
    pattern(&format!(r"{start}(.*?)(?: (/.*?|file://.*?|\S*?)(?::(\d+):\d+)|-(?:turbofan|liftoff)| )?$"))
});
/// A return type, a method and the types of its arguments.
static JVM_METHOD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\S+ (\S+\.[^\s.(]+)\(.*\)$"));
/// The address that tells hidden classes apart, and the number that a lambda's class has before it.
static HIDDEN_CLASS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\$\d+)?[/+.]0x[0-9a-f]+"));
/// Python's standard library and frozen modules, Node's own modules, and installed packages.
static LIBRARY_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^<frozen |^node:|(^|/)(site-packages|dist-packages|node_modules)/|/lib(64)?/python\d\.\d+t?/")
});
/// Stubs, V8's builtins, the packages of the JVM and its languages, and the classes that call lambdas.
static LIBRARY_FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^\[|^Builtins_|^(javax?|jdk|sun|com\.sun|kotlinx?|scala|clojure|groovy)\.|\$\$Lambda\.")
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Whether a runtime's frame belongs to the runtime, its standard library or an installed package, and not to the
/// user's own program. A class does not tell which jar it came from, so other jars count as the user's.
pub fn is_library(function: &str, file: &str) -> bool {
    let is_script = [".py", ".js", ".mjs", ".cjs"].iter().any(|end| file.ends_with(end));
    LIBRARY_FILE.is_match(file) || !is_script && LIBRARY_FUNCTION.is_match(function)
}

/// The function behind a name in a perf map. One that neither Python nor V8 wrote stays as it is.
pub fn listed(name: &str) -> Frame<'static> {
    // The tag stays, since it tells a script's functions from those of the interpreter around them.
    if let Some((function, file)) = name.strip_prefix(PYTHON_TAG).and_then(|rest| rest.split_once(':')) {
        return frame(&format!("{PYTHON_TAG}{function}"), file, None);
    }
    if let Some(parts) = V8_FUNCTION.captures(name) {
        let [function, file, line] = [1, 2, 3].map(|at| parts.get(at).map_or("", |part| part.as_str()));
        let function = if function.is_empty() { ANONYMOUS } else { function };
        return frame(function, file.strip_prefix("file://").unwrap_or(file), line.parse().ok());
    }
    match name.split_once(':') {
        // As Node's symbols call them.
        Some(("Builtin", builtin)) => frame(&format!("Builtins_{builtin}"), "", None),
        Some(("BytecodeHandler", bytecode)) => frame(&format!("Builtins_{bytecode}Handler"), "", None),
        Some(("RegExp", source)) => frame(&format!("[RegExp {source}]"), "", None),
        _ => frame(name, "", None),
    }
}

/// The method or stub behind a name in a JVM's perf map.
pub fn listed_by_jvm(name: &str) -> Frame<'static> {
    JVM_METHOD.captures(name).map_or_else(|| jvm_stub(name), |parts| jvm_method(&parts[1], "", None))
}

/// `name` is a class, with dots or slashes, then a dot and a method.
pub fn jvm_method(name: &str, file: &str, line: Option<u32>) -> Frame<'static> {
    frame(&HIDDEN_CLASS.replace(name, "").replace('/', "."), file, line)
}

/// What follows a stub's name in parentheses is a number or a signature.
pub fn jvm_stub(name: &str) -> Frame<'static> {
    frame(&format!("[{}]", name.split('(').next().unwrap_or(name).trim_end()), "", None)
}

fn frame(function: &str, file: &str, line: Option<u32>) -> Frame<'static> {
    let file = (!file.is_empty()).then(|| file.to_owned().into());
    Frame { function: function.to_owned().into(), file, line }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_frame(frame: &Frame<'_>, expected: &str) {
        let (function, file) = (&frame.function, frame.file.as_deref().unwrap_or_default());
        let owner = if is_library(function, file) { "library" } else { "own" };
        assert_eq!(format!("{function}|{file}|{}|{owner}", frame.line.unwrap_or(0)), expected);
    }

    #[test]
    fn a_name_of_python_or_v8_loses_its_tier_and_keeps_its_script_apart() {
        for (name, expected) in [
            ("py::Parser.parse:/a b/c:d.py", "py::Parser.parse|/a b/c:d.py|0|own"),
            ("py::sun.rise:/app/lib/sky.py", "py::sun.rise|/app/lib/sky.py|0|own"),
            (
                "py::dumps:/usr/lib/python3.12/json/__init__.py",
                "py::dumps|/usr/lib/python3.12/json/__init__.py|0|library",
            ),
            ("py::_load:<frozen importlib._bootstrap>", "py::_load|<frozen importlib._bootstrap>|0|library"),
            ("JS:~crunch /old/a.js:2:16", "crunch|/old/a.js|2|own"),
            ("JS:*'crunch file:///new/a.mjs:2:16", "crunch|/new/a.mjs|2|own"),
            ("LazyCompile:*get size /my app/a.js:7:1", "get size|/my app/a.js|7|own"),
            ("JS:^ /app/node_modules/x/index.js:1:1", "(anonymous)|/app/node_modules/x/index.js|1|library"),
            ("JS:+fsyncSync node:fs:1310:19", "fsyncSync|node:fs|1310|library"),
            ("Eval:~ :1:1", "(anonymous)||1|own"),
            ("JS:fib-3-turbofan", "fib-3||0|own"),
            ("Builtin:ArrayMap", "Builtins_ArrayMap||0|library"),
            ("RegExp:a:b+", "[RegExp a:b+]||0|library"),
            ("int other::jit(int)", "int other::jit(int)||0|own"),
        ] {
            assert_frame(&listed(name), expected);
        }
    }

    #[test]
    fn a_name_of_the_jvm_loses_its_types_and_addresses() {
        for (name, expected) in [
            ("void com.acme.Store.save(java.lang.String, int[])", "com.acme.Store.save||0|own"),
            ("int java.lang.String.hashCode()", "java.lang.String.hashCode||0|library"),
            ("void App$$Lambda$14/0x00007f1c00c01200.run()", "App$$Lambda.run||0|library"),
            ("void App$1.run()", "App$1.run||0|own"),
            ("I2C/C2I adapters(0xabb)", "[I2C/C2I adapters]||0|library"),
        ] {
            assert_frame(&listed_by_jvm(name), expected);
        }
        assert_frame(&jvm_method("a/App$$Lambda+0x00007f1c.run", "", None), "a.App$$Lambda.run||0|library");
    }
}
