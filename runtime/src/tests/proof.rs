//! The bounds proof, and the other faults that a launch can find.

use super::*;

fn prove(body: &str) -> Result<Analysis, GridError> {
    Launch::of_grid(&format!("grid block i in N {{ {body} }}")).try_analysis()
}

#[test]
fn safe_accesses_are_proved() {
    for body in [
        "y[i] = x[N - 1 - i];",
        "mask i + 3 in N { y[i] = x[i + 3]; }",
        "let fits = i + 3 < N; mask fits { y[i] = x[i + 3]; }",
        "if i < 3 || i >= 8 { y[i] = 0; } else { y[i] = x[2 * (i - 3)]; }",
        "y[i] = if i != 0 { x[i - 1] } else { 0 };",
        "mask i > 0 && x[i - 1] > 0 { y[i] = 1; }",
        "mask i == 0 || x[i - 1] > 0 { y[i] = 1; }",
        "mask i * i in N { y[i] = x[i * i]; }",
        "mask 3 * i < 2 * N { y[i] = x[3 * i / 2]; }",
        "y[i] = sum j in i + 1 { x[i - j] };",
        "let first = max(0, i - 2); y[i] = sum j in min(N, i + 3) - first { x[first + j] };",
        "let h = 3 * i - 9; y[i] = x[if h < 0 { -h } else if h >= N { 2 * N - 2 - h } else { h }];",
        "mask ids[i] as int in N { y[i] = x[ids[i] as int]; }",
        "let id = ids[i] as int; mask id in N - 1 { y[i] = x[id + 1]; }",
        "let id = ids[i] as int; y[i] = x[id % N] + x[max(0, min(id, N - 1))];",
        "y[i] = x[(bytes[i] as int) / 26];",
        "mask bytes[i] + 1 < 10 { y[i] = x[bytes[i] as int]; }",
        "let at = x[i] as int; mask at in N { y[i] = x[at]; }",
        "var at = -1; for j in 20 { mask j - i in N { at = j - i; } } mask at >= 0 { y[i] = x[at]; }",
        "var at = 0; for j in N { y[i] = x[at]; at = at + 1; }",
        "for j in zero { y[i] = x[100]; }",
        "mask zero != 0 { y[i] = x[i / zero]; }",
        "y[i] = extra[i + 100] ?? 0;",
    ] {
        prove(body).unwrap_or_else(|error| panic!("{body}: {error}"));
    }
}

#[test]
fn accesses_that_can_escape_are_refused() {
    for body in [
        "y[i] = x[i + 1];",
        "mask i + 3 <= N { y[i] = x[i + 3]; }",
        "if i + 3 in N { } else { y[i] = x[i + 3]; }",
        "mask i > 0 || x[i] > 0 { y[i] = x[i - 1]; }",
        "y[i] = x[i + 1] else x[i + 2];",
        "y[i] = x[ids[i + 1] as int] else 0;",
        "y[i] = sum j in i + 2 { x[i - j] };",
        "mask ids[0] as int in N { y[i] = x[ids[i] as int]; }",
        // The sum can wrap, and so pass the test with a huge `id`.
        "let id = ids[i] as int; mask id >= 0 && id + 1 < N { y[i] = x[id]; }",
        "mask (i + 250) as u8 as int in N { y[i] = x[i + 250]; }",
        "mask (bytes[i] + 1) as u8 < 10 { y[i] = x[bytes[i] as int]; }",
        // A device may round the two copies differently.
        "mask (x[i] * x[0] + 1) as int in N { y[i] = x[(x[i] * x[0] + 1) as int]; }",
        "var at = i; mask at in N { at = at + 1; y[i] = x[at]; }",
        "var at = i; mask at in N { for j in 2 { y[i] = x[at]; at = at + 1; } }",
        "var at = 0; for j in N { at = at + 1; } y[i] = x[at];",
        "var at = 1; for j in 5 { y[i] = x[at]; at = at * 2; }",
        "var at = 100; for j in i { at = j; } y[i] = x[at];",
        "y[i] = x[max_of j in i { j }];",
    ] {
        assert!(matches!(prove(body), Err(GridError::OutOfRange { .. })), "{body}");
    }
}

#[test]
fn a_var_keeps_its_value_where_its_loop_is_empty() {
    let grid = "grid a in N { var at = a + 5; for j in 2 - a { at = 0; } y[a] = x[at]; }";
    assert!(matches!(Launch::of_grid(grid).try_analysis(), Err(GridError::OutOfRange { .. })));
}

#[test]
fn no_subscript_is_inside_an_empty_tensor() {
    let op = compile("op test(x: f32[M], n: int) -> y: f32[n] { grid block i in n { y[i] = x[i % max(M, 1)]; } }");
    assert!(Launch::new(&op, &[floats(&[0]), Value::Int(0)]).try_analysis().is_ok());
    let error = Launch::new(&op, &[floats(&[0]), Value::Int(3)]).try_analysis().unwrap_err();
    assert!(matches!(error, GridError::OutOfRange { size: 0, .. }));
}

#[test]
fn an_optional_tensor_cannot_be_read_when_absent() {
    let mut launch = Launch::of_grid("grid block i in N { y[i] = x[i]; }");
    let view = launch.op.grids[0].views.iter().position(|view| launch.op.tensors[view.tensor.0].name == "x");
    launch.binding.layouts[view.unwrap()] = None;
    assert!(matches!(launch.try_analysis(), Err(GridError::Absent { .. })));
}

#[test]
fn messages_name_the_line_and_the_cause() {
    for (body, expected) in [
        (
            "\ny[i] = x[2 * i - 1];",
            "test.gk:3: the index for dimension 0 of `x` can run from -1 to 17, but its size is 10; \
             give the load an `else` value, or put it inside a `mask`",
        ),
        (
            "y[ids[i] as int] = 1;",
            "test.gk:2: the index for dimension 0 of `y` can take any value, but its size is 10; \
             put the store inside a `mask`",
        ),
        (
            "y[i] = x[i * 2000000000000000000] else 0;",
            "test.gk:2: index arithmetic can overflow 64 bits at these sizes",
        ),
        ("y[i] = x[i / zero];", "test.gk:2: division by zero"),
        (
            "y[0] = x[i];",
            "test.gk:2: points with different values of `i` store to the same element of `y`; \
             give each point its own element, or combine the values with `sum` or `+=`",
        ),
    ] {
        assert_eq!(prove(body).unwrap_err().to_string(), expected);
    }
}

#[test]
fn only_certain_collisions_are_races() {
    for (grid, is_race) in [
        ("grid block (i, j) in (3, 3) { y[2 * i + j] = 1; }", true),
        ("grid block (i, j) in (3, 2) { y[2 * i + j] = 1; }", false),
        ("grid block i in 3 { for j in 3 { y[2 * i + j] = 1; } }", true),
        ("grid block i in N { for j in 3 { y[i] = 1; } }", false),
        ("grid block i in N { grid j in 3 { y[i + j * zero] = 1; } }", true),
        ("grid block (i, j) in (N, 3) { mask j == 0 { y[i] = 1; } }", false),
    ] {
        assert_eq!(matches!(Launch::of_grid(grid).try_analysis(), Err(GridError::Race { .. })), is_race, "{grid}");
    }
}
