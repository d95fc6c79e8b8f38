//! `.npy` and `.safetensors` files.

use crate::{Folder, assert_has};

/// A file as the format's specification lays it out.
fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn floats(values: &[f32], bytes: fn(f32) -> [u8; 4]) -> Vec<u8> {
    values.iter().copied().flat_map(bytes).collect()
}

fn copy(input: &str) -> String {
    format!("run flip.gk dims= input={input}")
}

#[test]
fn npy_files_are_read_in_any_order_and_written_back() {
    let six = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let (little, big) = (floats(&six, f32::to_le_bytes), floats(&six, f32::to_be_bytes));
    for (file, expected) in [
        (npy("'<f4'", "False", "(2, 3)", &little), "f32[2, 3] = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]"),
        (npy("'>f4'", "True", "(2, 3)", &big), "f32[2, 3] = [[1.0, 3.0, 5.0], [2.0, 4.0, 6.0]]"),
        (npy("'>c8'", "False", "(3,)", &big), "c64[3] = [(1.0, 2.0), (3.0, 4.0), (5.0, 6.0)]"),
        (npy("'>i2'", "False", "()", &[0xff, 0xfe]), "i16[] = -2"),
        (npy("'<f2'", "False", "(1,)", &[0, 0x3c]), "f16[1] = [1.0]"),
        (npy("'|b1'", "False", "(2,)", &[0, 1]), "bool[2] = [false, true]"),
        (npy("'<f8'", "True", "(0, 4)", &[]), "f64[0, 4]"),
    ] {
        let folder = Folder::new().with("x.npy", file);
        for line in [copy("x.npy -o y.npy"), copy("y.npy")] {
            assert_has(&folder.passes(&line), &format!("output: {expected}\n"));
        }
    }
}

#[test]
fn a_bad_npy_file_is_named_with_its_fault() {
    let whole = npy("'<f4'", "False", "(2,)", &[0; 8]);
    for (file, cause) in [
        (whole[..whole.len() - 1].to_vec(), "input=x.npy: the file is truncated: f32[2] takes 8 bytes, but 7 follow"),
        (whole[..30].to_vec(), "truncated: it ends in its header"),
        (whole[..4].to_vec(), "truncated"),
        (Vec::new(), "truncated"),
        (b"1.0, 2.0, 3.0".to_vec(), "not a .npy file"),
        (npy("'<u4'", "False", "()", &[0; 4]), "type '<u4', which gk lacks"),
        (npy("'|O'", "False", "()", &[]), "which gk lacks"),
        (npy("[('a', '<f4')]", "False", "()", &[0; 4]), "which gk lacks"),
        (npy("'<f4'", "False", "(4294967296, 4294967296)", &[]), "too large"),
    ] {
        Folder::new().with("x.npy", file).fails(&copy("x.npy"), cause);
    }
    Folder::new().fails(&copy("x.npy"), "input=x.npy: cannot read the file");
}

#[test]
fn safetensors_are_found_by_key() {
    let header = r#"{"input":{"dtype":"I8","shape":[2,2],"data_offsets":[0,4]},
        "v.0":{"dtype":"I8","shape":[2],"data_offsets":[4,6]},"wide":{"dtype":"U16","shape":[],"data_offsets":[6,8]}}"#;
    let file = safetensors(header, &[1, 2, 3, 4, 10, 1, 0, 0]);
    let folder = Folder::new().with("a.safetensors", &file).with("cut.safetensors", &file[..file.len() - 1]);
    assert_has(&folder.passes("run mv.gk input=a.safetensors vec=a.safetensors:v.0 -o b.safetensors"), "[12, 34]");
    assert_has(&folder.passes(&copy("b.safetensors")), "i8[2] = [12, 34]");
    folder.fails(&copy("b.safetensors:x"), r#"no tensor `x`; add `:KEY` for one of its 1, such as ["output"]"#);
    folder.fails(&copy("a.safetensors:wide"), "`wide` has type U16");
    folder.fails(&copy("cut.safetensors"), "truncated");
}

#[test]
fn outputs_are_saved_by_name() {
    let (folder, pool) = (Folder::new(), "run max_pool2d.gk --op max_pool2d_with_indices kernel_size=2");
    let printed = folder.passes(&format!("{pool} input=bf16:1x1x4x4 -o all.safetensors -o indices=i.npy"));
    for (file, name) in [("all.safetensors:output", "output: "), ("i.npy", "indices: ")] {
        assert_has(&folder.passes(&copy(file)), printed.lines().find_map(|line| line.strip_prefix(name)).unwrap());
    }
    for (output, cause) in [
        ("y.npy", "name it, as in output=y.npy"),
        ("output=y.npy", "cannot hold bf16"),
        ("z=y.npy", "no output `z`"),
        ("y.txt", "must end in .npy or .safetensors"),
        ("nowhere/y.safetensors", "cannot write nowhere/y.safetensors"),
    ] {
        folder.fails(&format!("{pool} input=bf16:1x1x4x4 -o {output}"), cause);
    }
}
