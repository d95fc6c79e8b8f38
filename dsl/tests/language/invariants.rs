//! What the IR promises to later stages, checked without the checker's help.

use gk_dsl::Module;
use gk_ir::{Grad, Op};

pub fn check(module: &Module) {
    let find = |name: &str| module.ops.iter().find(|op| op.name == name).unwrap();
    for op in &module.ops {
        assert!(std::ptr::eq(find(&op.name), op), "two ops are named {}", op.name);
        assert_eq!(&serde_json::from_str::<Op>(&serde_json::to_string(op).unwrap()).unwrap(), op);
        op.verify().unwrap_or_else(|violation| panic!("{}: {violation}", op.name));
        match &op.grad {
            Some(Grad::Via(other)) => assert!(matches!(find(other).grad, Some(Grad::Lines(_)))),
            Some(Grad::Lines(lines)) => {
                for (line, callee) in lines.iter().map(|line| (line, find(&line.op))) {
                    assert_eq!((line.arguments.len(), callee.outputs.len()), (callee.params.len(), line.inputs.len()));
                }
            }
            Some(Grad::Derived(_)) | None => {}
        }
    }
}
