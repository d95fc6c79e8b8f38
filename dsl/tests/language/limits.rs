//! Each limit refuses what is past it by name, on a test thread's small stack, and accepts what is within it.

use std::fmt::Write;
use std::io;
use std::path::Path;

use crate::compile;

fn in_grid(body: &str) -> String {
    format!("op f(x: f32[N], z: f32[N]?) -> y: f32[N] {{ grid i in N {{ {body} }} }}")
}

fn stored(value: &str) -> String {
    in_grid(&format!("y[i] = {value};"))
}

fn nest(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

fn numbered(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[track_caller]
fn assert_refused(spec: &str, cause: &str) {
    let errors = compile(spec).unwrap_err();
    assert!(errors.as_slice()[0].message.contains(cause), "{}", errors.as_slice()[0].message);
}

#[test]
fn deep_text() {
    let forms = [
        ("(", ")"),
        ("x[", "]"),
        ("abs(", ")"),
        ("-", ""),
        ("1 + ", ""),
        ("", " as f32"),
        ("x[i] else ", ""),
        ("z[i] ?? ", ""),
        ("sum j in N { ", " }"),
        ("if true { 1 } else ", ""),
    ];
    for depth in [120, 5_000] {
        for (open, close) in forms {
            let middle = if open.starts_with("if") { "{ 1 }" } else { "1" };
            assert_refused(&stored(&nest(open, middle, close, depth)), "nest more than 100 deep");
        }
        assert_refused(&in_grid(&nest("mask true { ", "", " }", depth)), "nest more than 100 deep");
        assert_refused(&stored(&format!("1 as {}", nest("acc(", "f32", ")", depth))), "nest more than 100 deep");
    }
    assert_refused(&stored(&nest("abs(", "1", ")", 90)), "nest more than 64 deep");
}

/// Were any of these parsed twice at each level, the test would never end.
#[test]
fn a_syntax_error_deep_inside_is_found_at_once() {
    for open in
        ["(", "x[", "f(", "sum (j) in ", "if (", "if true { 1 } else ", "sum j in N { mask (", "sum j in N { x["]
    {
        assert_refused(&stored(&nest(open, "@", "", 40)), "found `@`");
    }
}

#[test]
fn the_deepest_op_fits_in_json() {
    let widest = "promote(promote(A, B), promote(promote(acc(C), D), i8))";
    let spec = |blocks: usize, operators: usize| {
        let value = nest("", "(t as float)", " + 1", operators - 1);
        let term = nest("sum j in N { ", &format!("let v: A = {value}; v"), " }", blocks);
        let deep = nest("", &format!("(i as {widest})"), " + 1", operators - 1);
        let other = nest("sum j in N { ", &format!("let v = {deep}; v"), " }", blocks);
        format!(
            "op f<A: float, B: number, C: number, D: number>(a: A[N], b: B[N], c: C[N], d: D[N], t: int) -> y: A[N] {{
                grid i in N {{ let other = {other}; y[i] = {term}; }}
            }}"
        )
    };
    compile(&spec(8, 23)).unwrap();
    assert_refused(&spec(9, 23), "blocks nest more than 8 deep");
    assert_refused(&spec(8, 24), "more than 24 operations deep");
    let host = |depth| format!("op f(x: f32[N]) -> y: f32[N] = 0 {{ {} }}", nest("if N > 0 { ", "", " }", depth));
    compile(&host(8)).unwrap();
    assert_refused(&host(9), "blocks nest more than 8 deep");
}

#[test]
fn expansion_of_fns() {
    let chain = |count, body: fn(usize) -> String| {
        format!("fn f0(x) = x;\n{}", numbered(count, "\n", |i| format!("fn f{}(x) {{ {} }}", i + 1, body(i))))
    };
    let doubling = chain(25, |i| format!("let a = f{i}(x); f{i}(a)"));
    assert_refused(&format!("{}\n{doubling}", stored("f25(x[i])")), "more than 20000 expressions");
    assert_refused(&format!("{}\n{}", stored("f500(1)"), chain(500, |i| format!("f{i}(x)"))), "nest more than 64 deep");

    // A default has no `let`s, so here each argument is copied to each use.
    let default = nest("square(", "n", ")", 22);
    let spec = format!("op f(x: f32[N], n: int, m: int = {default}) -> y: f32[N] = 0 {{}}\nfn square(x) = x * x;");
    assert_refused(&spec, "more than 20000 expressions");

    let mut many = doubling;
    (0..100).for_each(|i| write!(many, "\nop g{i}(x: f32[N]) -> y: f32[f11(N)] = 0 {{}}").unwrap());
    assert_refused(&many, "the module has more than 1000000");
}

#[test]
fn long_lists() {
    let sizes = |count| numbered(count, ", ", |i| format!("N{i}"));
    compile(&format!("op f(x: f32[{}]) -> y: f32[] = 0 {{}}", sizes(16))).unwrap();
    assert_refused(&format!("op f(x: f32[{}]) -> y: f32[] = 0 {{}}", sizes(17)), "17 dimensions are too many");
    assert_refused(&format!("op f(size: ({})) -> y: f32[] = 0 {{}}", sizes(17)), "17 parts are too many");
    assert_refused(&in_grid(&format!("for {} {{}}", numbered(17, ", ", |i| format!("j{i} in N")))), "17 coordinates");
    assert_refused(
        &format!("op f<{}>() -> y: f32[] = 0 {{}}", numbered(5, ", ", |i| format!("T{i}: any"))),
        "at most 4",
    );
    let choices = numbered(65, ", ", |i| (i + 1).to_string());
    assert_refused(&format!("op f() -> y: f32[] = 0 {{ tune B in [{choices}]; }}"), "65 choices");
    assert_refused(&stored(&"x".repeat(101)), "at most 100 characters");
    assert_refused(&" ".repeat((1 << 20) + 1), "limit of 1048576 bytes");
}

#[test]
fn a_report_stops_at_twenty_errors() {
    for spec in [in_grid(&"y[i] = unknown;\n".repeat(100)), "fn f() = ;\n".repeat(100)] {
        let errors = compile(&spec).unwrap_err();
        assert_eq!(errors.as_slice().len(), 20);
        assert!(errors.to_string().ends_with("stops after 20 errors"));
    }
}

#[test]
fn an_endless_chain_of_files() {
    struct Endless;
    impl gk_dsl::Loader for Endless {
        fn read(&self, path: &Path) -> io::Result<String> {
            Ok(format!("use \"x{}\";", path.display()))
        }
    }
    let errors = gk_dsl::compile_files(&["x"], &Endless).unwrap_err();
    assert!(errors.to_string().contains("at most 256 files"));
}
