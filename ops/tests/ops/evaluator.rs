//! The evaluator must do from the IR just what the launchers do.

use gk::call::{GradArgument, Prepared, Program, Value};
use gk::{DType, Result, Tensor};
use gk_ir::{Grad, ParamKind, Role};

use crate::launchers::{self, arithmetic, ramp, row_dots};
use crate::pytorch::{Recorded, cases};
use crate::{counting, cpu, message, values, zeros};

fn program(name: &str) -> &'static Program {
    gk_ops::PROGRAMS.iter().chain(launchers::PROGRAMS).find(|program| program.op().unwrap().name == name).unwrap()
}

/// An argument, with its tensor if it is one.
type Argument = (Value, Option<Tensor>);

fn given(tensor: &Tensor) -> Argument {
    (tensor.into(), Some(tensor.clone()))
}

fn call(name: &str, arguments: &[Argument]) -> Result<(Prepared, Vec<Tensor>)> {
    let prepared = program(name).prepare(&arguments.iter().map(|(value, _)| value.clone()).collect::<Vec<_>>())?;
    let params =
        prepared.op().params.iter().enumerate().filter(|(_, param)| matches!(param.kind, ParamKind::Tensor(_)));
    let tensors: Vec<_> = params.map(|(position, _)| arguments.get(position)?.1.as_ref()).collect();
    let outputs = prepared.call(&cpu(), &tensors)?;
    Ok((prepared, outputs))
}

/// The outputs, as their values, or else the error's message.
fn outcome(outputs: Result<Vec<Tensor>>) -> Result<Vec<Recorded>, String> {
    outputs.map(|outputs| outputs.iter().map(Recorded::of).collect()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_agree(name: &str, arguments: &[Argument], launched: Result<Tensor>) {
    let evaluated = call(name, arguments).map(|(_, outputs)| outputs);
    assert_eq!(outcome(evaluated), outcome(launched.map(|output| vec![output])));
}

#[test]
fn it_gives_pytorchs_values_and_gradients() {
    for case in cases() {
        let op = program(&case.op).op().unwrap();
        let mut inputs = case.inputs.iter().map(|input| given(&input.load(DType::F64, &cpu())));
        let argument = |param: &gk_ir::Param| match (&param.kind, case.options.get(&param.name)) {
            (ParamKind::Tensor(_), _) => inputs.next().unwrap_or((Value::Omitted, None)),
            (_, None) => (Value::Omitted, None),
            (_, Some(json)) => {
                let scalar = json.as_i64().map(Value::Int).or(json.as_bool().map(Value::Bool));
                (scalar.unwrap_or_else(|| Value::Ints(serde_json::from_value(json.clone()).unwrap())), None)
            }
        };
        let arguments: Vec<_> = op.params.iter().map(argument).collect();
        let (_, mut results) = call(&case.op, &arguments).unwrap();

        let (prepared, outputs) =
            call(if let Some(Grad::Via(via)) = &op.grad { via } else { &case.op }, &arguments).unwrap();
        let op = prepared.op();
        let find = |id: gk_ir::TensorId| match op.tensors[id.0].role {
            Role::Upstream(_) => given(&case.upstream.load(DType::F64, &cpu())),
            Role::Fresh { .. } => given(&outputs[op.outputs.iter().position(|output| *output == id).unwrap()]),
            _ => arguments[op.params.iter().position(|param| param.kind == ParamKind::Tensor(id)).unwrap()].clone(),
        };
        let Some(Grad::Lines(lines)) = &op.grad else { panic!("{} has no gradient", op.name) };
        for line in lines.iter().filter(|line| line.inputs.len() == 1 && prepared.layout(line.inputs[0]).is_some()) {
            let arguments = prepared.grad_arguments(line, program(&line.op).op().unwrap()).unwrap();
            let resolve = |argument| match argument {
                GradArgument::Tensor(id) => find(id),
                GradArgument::Value(value) => (value, None),
            };
            results.extend(call(&line.op, &arguments.into_iter().map(resolve).collect::<Vec<_>>()).unwrap().1);
        }
        assert_eq!(outcome(Ok(results)), Ok(case.results), "{} {:?}", case.op, case.options);
    }
}

#[test]
fn it_computes_and_refuses_as_launchers_do() {
    let integers = [i64::MIN, -7, -1, 0, 1, 2, 6, i64::MAX];
    for (a, b) in integers.into_iter().flat_map(|a| integers.map(|b| (a, b))) {
        assert_agree("arithmetic", &[(Value::Int(a), None), (Value::Int(b), None)], arithmetic(a, b, &cpu()));
    }
    for start in [0.0, 3.5, 200.0] {
        let launched = ramp(4, &ramp::Options::new().start(start), &cpu());
        assert_agree("ramp", &[(Value::Int(4), None), (Value::Float(start), None)], launched);
    }
    let tensors = [&[2][..], &[3], &[3, 2], &[4, 2], &[2, 3, 2]].map(counting);
    for (a, b) in tensors.iter().flat_map(|a| tensors.iter().map(move |b| (a, b))) {
        assert_agree("row_dots", &[given(a), given(b)], row_dots(a, b, None));
        assert_agree("row_dots", &[given(a), given(b), given(&tensors[1])], row_dots(a, b, Some(&tensors[1])));
    }
}

#[test]
fn it_fills_outputs_and_scratch_from_the_callers_memory() {
    let input = counting(&[3]);
    for (run, expected) in [(true, [1.0, 11.0, 11.0]), (false, [0.5; 3])] {
        let prepared = program("stages").prepare(&[(&input).into(), Value::Bool(run)]).unwrap();
        assert_eq!(prepared.launches().len(), if run { 2 } else { 0 });
        let (late, idle, lent) = (counting(&[3]), Tensor::zeros(DType::I64, &[2], &cpu()).unwrap(), counting(&[3]));
        let mut scratch = |bytes| {
            assert_eq!(bytes, 12);
            Ok(lent.address())
        };
        // SAFETY: these tensors have the prepared layouts, and nothing else uses them.
        unsafe { prepared.run(&cpu(), &[input.address()], &[late.address(), idle.address()], Some(&mut scratch)) }
            .unwrap();
        assert_eq!((values(&late), values(&idle), values(&lent)[2]), (expected.into(), vec![7.0; 2], 10.0));
    }
}

#[test]
fn arguments_of_the_wrong_kind_are_named() {
    let image = || Value::from(&zeros(&[1, 1, 2, 2]));
    let refusal = |arguments: &[Value]| message(program("max_pool2d").prepare(arguments));
    assert_eq!(refusal(&[image()]), "max_pool2d: `kernel_size` is required");
    assert_eq!(refusal(&[Value::Float(1.0)]), "max_pool2d: `input` must be a tensor, but is 1.0");
    let three = Value::Ints(vec![1, 2, 3]);
    assert_eq!(refusal(&[image(), three]), "max_pool2d: `kernel_size` must be 2 integers, but is [1, 2, 3]");
    assert_eq!(refusal(&vec![Value::Omitted; 7]), "max_pool2d: expected 6 arguments, but got 7");

    let prepared = program("max_pool2d").prepare(&[image(), Value::Int(2)]).unwrap();
    assert!(message(prepared.call(&cpu(), &[Some(&zeros(&[1; 4]))])).starts_with("max_pool2d: `input` must be"));
}

#[test]
fn a_caller_can_choose_the_order_of_an_outputs_dimensions() {
    let input = counting(&[2, 3]);
    let prepare =
        |order: &[usize]| program("flip").prepare_with_orders(&[(&input).into(), Value::Int(1)], &[order.into()]);
    let prepared = prepare(&[1, 0]).unwrap();
    assert_eq!(prepared.outputs().next().unwrap().strides, [1, 2]);
    assert_eq!(values(&prepared.call(&cpu(), &[Some(&input)]).unwrap()[0]), [2.0, 1.0, 0.0, 5.0, 4.0, 3.0]);
    assert!(message(prepare(&[1, 1])).contains("an order of its 2 dimensions"));
}
