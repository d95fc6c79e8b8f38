//! Specs that compile, and the shapes of IR that fast schedules rely on.

use std::fs;

use gk_dsl::{Disk, Module};
use gk_ir::{Elem, ExprKind, Grad, ParamKind, Stmt, Term, Type};

use crate::{EXAMPLES, SHIPPED, compile, compile_at, good_specs, invariants, names, specs_in};

fn spec(folder: &str, name: &str) -> Module {
    let (path, text) = specs_in(folder).into_iter().find(|(path, _)| path.ends_with(name)).unwrap();
    compile_at(&path, &text).unwrap()
}

#[test]
fn every_good_spec_compiles_to_the_same_ir_each_time() {
    for (path, text) in good_specs() {
        assert_eq!(compile_at(&path, &text).unwrap(), compile_at(&path, &text).unwrap());
    }
}

#[test]
fn every_spec_in_the_readme_and_the_docs_compiles() {
    let paths =
        ["..", "../docs"].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|e| e.unwrap().path());
    let mut ops = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        for rest in fs::read_to_string(&path).unwrap().split("```gk\n").skip(1) {
            ops += compile_at(&path, rest.split("```").next().unwrap()).unwrap().ops.len();
        }
    }
    assert!(ops > 5);
}

#[test]
fn an_inlined_dot_is_a_top_level_reduction_of_two_loads() {
    for (folder, name) in [(SHIPPED, "conv2d.gk"), (EXAMPLES, "conv2d_add_relu.gk"), (EXAMPLES, "bmm_gelu.gk")] {
        let op = &spec(folder, name).ops[0];
        let reductions = op.grids[0].body.iter().filter_map(|stmt| match stmt {
            Stmt::Reduce(_, id, reduction) => Some((&*op.vars[id.0].name, &reduction.body[..], &reduction.term)),
            _ => None,
        });
        let [("total", [], Term::Dot(a, b))] = reductions.collect::<Vec<_>>()[..] else { panic!("{name}") };
        assert!(matches!((&a.kind, &b.kind), (ExprKind::Load(..), ExprKind::Load(..))));
    }
}

#[test]
fn inlined_code_cites_the_file_of_its_fn() {
    let op = &spec(EXAMPLES, "conv2d_add_relu.gk").ops[0];
    let files: Vec<_> = op.grids[0].body.iter().map(|stmt| &*op.files[stmt.location().file]).collect();
    assert_eq!(files, ["conv2d.gk", "conv2d_add_relu.gk"]);
}

#[test]
fn a_float_argument_brings_no_f64_arithmetic_into_a_grid() {
    let op = &spec(EXAMPLES, "layer_norm.gk").ops[0];
    let mut doubles = Vec::new();
    for expr in op.grids[0].statements().into_iter().flat_map(Stmt::exprs) {
        expr.walk(&mut |inner| doubles.extend((inner.ty == Type::FLOAT).then(|| inner.kind.clone())));
    }
    let ParamKind::Scalar(eps) = op.params[3].kind else { panic!() };
    assert_eq!(doubles, [ExprKind::Var(eps)]);
}

#[test]
fn equal_types_have_one_form() {
    let spec = "op f<A: float, B: number>(a: A[N], b: B[N])
        -> (w: promote(B, A)[N] = 0, x: promote(A, promote(B, A))[N] = 0, y: acc(acc(A))[N] = 0, z: acc(f16)[N] = 0) {}";
    let op = &compile(spec).unwrap().ops[0];
    let [a, b, w, x, y, z] = &op.tensors.iter().map(|tensor| tensor.elem.clone()).collect::<Vec<_>>()[..] else {
        panic!()
    };
    assert_eq!([w, x], [&Elem::Promote(a.clone().into(), b.clone().into()); 2]);
    assert_eq!((y, z), (&Elem::Acc(a.clone().into()), &Elem::Fixed(gk_ir::DType::F32)));
}

#[test]
fn doc_comments_belong_to_what_starts_the_next_line() {
    let spec = "/// Far above.\n\n/// One.\n///\n///  Two.\nop f(x: f32[N],\n  // Plain.\n  /// Three.\n  n: int, m: int) \
                -> y: f32[N] = 0 {\n/// Harmless.\n}";
    let op = &compile(spec).unwrap().ops[0];
    assert_eq!(op.doc, "One.\n\n Two.");
    assert_eq!(op.params.iter().map(|param| &*param.doc).collect::<Vec<_>>(), ["", "Three.", ""]);
}

#[test]
fn a_module_holds_what_its_gradients_need_as_private_ops() {
    let module = spec(SHIPPED, "conv_transpose1d.gk");
    assert_eq!(names(&module), ["conv_transpose1d", "conv_transpose1d_as_defined"]);
    assert_eq!(module.ops[0].grad, Some(Grad::Derived("conv_transpose1d_as_defined".to_owned())));
    assert_eq!(module.ops.iter().filter(|op| !op.private).count(), 1);
    assert_eq!(names(&spec(EXAMPLES, "conv2d_add_relu.gk")), ["conv2d_add_relu"]);
    let via = Grad::Via("max_pool2d_with_indices".to_owned());
    assert_eq!(spec(SHIPPED, "max_pool2d.gk").ops[0].grad, Some(via));
}

#[test]
fn the_shipped_specs_make_one_documented_module() {
    let paths: Vec<_> = specs_in(SHIPPED).into_iter().map(|(path, _)| path).collect();
    let module = gk_dsl::compile_files(&[&paths[..], &paths[..]].concat(), &Disk::default()).unwrap();
    invariants::check(&module);
    assert_eq!(module.files, paths);
    let public: Vec<_> = module.ops.iter().filter(|op| !op.private).collect();
    assert!(public.iter().any(|op| op.name == "outer"));
    for op in public {
        assert!(op.grad.is_some() && !op.doc.is_empty() && op.params.iter().all(|param| !param.doc.is_empty()));
    }
}
