//! Packs, mirrors and host expressions.

use super::*;

/// The shape, strides and offset of a tensor's view.
fn view(launch: &Launch, tensor: &str) -> (Vec<i64>, Vec<i64>, i64) {
    let bound = launch.bound();
    let id = (0..bound.views.len()).find(|&view| bound.view_name(gk_ir::ViewId(view)) == tensor).unwrap();
    let view = bound.views[id].clone().unwrap();
    (view.layout.shape, view.layout.strides, view.offset)
}

fn flip(input: Value, dims: &[i64]) -> Launch {
    Launch::new(&shipped("flip", "flip"), &[input, Value::Ints(dims.to_vec())])
}

#[test]
fn neighbours_that_behave_alike_merge() {
    let launch = flip(floats(&[2, 3, 1, 4, 5]), &[3, 4]);
    assert_eq!(view(&launch, "input"), (vec![6, 20], vec![20, -1], 19 * 4));
    assert_eq!(view(&launch, "output"), (vec![6, 20], vec![20, 1], 0));
    let bound = launch.bound();
    assert_eq!((bound.types.as_slice(), bound.grid.coords().count()), ([DType::I32].as_slice(), 2));
    assert!(bound.views.iter().flatten().all(|view| i64::from(view.layout.misalignment) == view.offset % 16));
}

#[test]
fn dimensions_follow_the_memory_order_of_the_output() {
    let launch = flip(strided(DType::U8, &[2, 3, 4, 5], &[60, 1, 15, 3]), &[1]);
    assert_eq!(view(&launch, "input"), (vec![40, 3], vec![3, -1], 2));
}

#[test]
fn packs_of_one_element_or_none() {
    assert_eq!(view(&flip(floats(&[1, 1]), &[0]), "input"), (vec![], vec![], 0));
    let (shape, _, offset) = view(&flip(floats(&[3, 0, 2]), &[0]), "input");
    assert_eq!((shape, offset), (vec![0], 0));
}

#[test]
fn a_pack_that_a_for_runs_over_keeps_its_order() {
    let spec = "op last(x: f32[..D]) -> y: f32[1] {
        grid o in 1 { var seen: f32 = 0; for ..i in D { seen = x[..i]; } y[o] = seen; }
    }";
    let launch = Launch::new(&compile(spec), &[strided(DType::F32, &[2, 3], &[1, 2])]);
    assert_eq!(view(&launch, "x"), (vec![2, 3], vec![1, 2], 0));
}

#[test]
fn a_binding_that_does_not_fit_is_refused() {
    let launch = flip(floats(&[2, 3]), &[0]);
    let spoilers: [fn(&mut Binding); 4] = [
        |binding| binding.integers.clear(),
        |binding| binding.packs[0][1] = 4,
        |binding| binding.types[0] = DType::F64,
        |binding| binding.layouts[0].as_mut().unwrap().strides[0] = i64::MAX,
    ];
    for spoil in spoilers {
        let mut binding = launch.binding.clone();
        spoil(&mut binding);
        assert!(matches!(Bound::new(&launch.op, &binding), Err(GridError::Mismatch { .. })));
    }
}

#[test]
fn block_sizes_and_conditions_take_their_values_from_the_planner() {
    let launch = Launch::of_grid(
        "tune B in [4, 16] where B <= N || target.sm >= 90; grid block i in N by 2 * B { y[i] = x[i]; }",
    );
    let bound = launch.bound();
    let (tune, by) = (&bound.grid.tunes[0], bound.grid.axes[0].by.as_ref().unwrap());
    let allows = |choice, sm| bound.evaluate(tune.condition.as_ref().unwrap(), &[(tune.var, choice)], sm);
    assert_eq!([allows(4, 80), allows(16, 80), allows(16, 90)], [Some(1), Some(0), Some(1)]);
    assert_eq!([bound.evaluate(by, &[(tune.var, 16)], 80), bound.evaluate(by, &[], 80)], [Some(32), None]);
}
