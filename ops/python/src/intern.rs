//! Interned Python strings.

/// As `pyo3::intern!`, which gives up the GIL while it holds a lock on first use. A child that is forked just then
/// would wait for that lock for ever.
macro_rules! intern {
    ($py:expr, $text:literal) => {{
        static STRING: once_cell::race::OnceBox<Py<pyo3::types::PyString>> = once_cell::race::OnceBox::new();
        STRING.get_or_init(|| Box::new(pyo3::types::PyString::intern($py, $text).unbind())).bind($py)
    }};
}
pub(crate) use intern;
