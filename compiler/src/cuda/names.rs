//! Turns a spec's names into C++ names that clash with nothing.

use std::collections::HashMap;

use gk_ir::{TypeId, VarId, ViewId};

/// C++'s keywords, the lower-case macros of CUDA and C, and the names that emitted source uses for itself.
const RESERVED: &str = "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t \
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit \
    continue decltype default delete do double dynamic_cast else enum errno explicit export extern false final float \
    for friend goto if inline int linux long mutable namespace new noexcept not not_eq nullptr offsetof operator or \
    or_eq override private protected public register reinterpret_cast requires restrict return short signed sizeof \
    static static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try \
    typedef typeid typename typeof union unix unsigned using va_arg va_copy va_end va_start virtual void volatile \
    wchar_t while xor xor_eq at At gk Grid Index run Totals swept";

#[derive(Default)]
pub struct Names {
    /// Each name in scope, in the order declared, with the name that it is a numbered copy of.
    visible: Vec<(String, String)>,
    /// How often each of those has been asked for.
    counts: HashMap<String, usize>,
    types: Vec<String>,
    views: Vec<String>,
    vars: HashMap<VarId, String>,
}

impl Names {
    pub fn declare_type(&mut self, name: &str) -> String {
        let name = self.declare(name);
        self.types.push(name.clone());
        name
    }

    pub fn declare_view(&mut self, name: &str) -> String {
        let name = self.declare(name);
        self.views.push(name.clone());
        name
    }

    pub fn declare_var(&mut self, var: VarId, name: &str) -> String {
        let name = self.declare(name);
        self.vars.insert(var, name.clone());
        name
    }

    pub fn type_param(&self, id: TypeId) -> &str {
        &self.types[id.0]
    }

    pub fn view(&self, id: ViewId) -> &str {
        &self.views[id.0]
    }

    pub fn var(&self, id: VarId) -> &str {
        &self.vars[&id]
    }

    /// A mark to give [`Names::leave`] at the end of a C++ scope.
    pub fn mark(&self) -> usize {
        self.visible.len()
    }

    pub fn leave(&mut self, mark: usize) {
        for (name, base) in self.visible.drain(mark..).rev() {
            self.counts.entry(base).and_modify(|count| *count -= 1);
            self.counts.remove(&name);
        }
    }

    /// C++ cannot shadow a name in its own initialiser, so a name that is visible already gets a number.
    fn declare(&mut self, name: &str) -> String {
        let looks_like_macro = name.len() > 2 && name.starts_with(|c: char| c.is_ascii_uppercase()) && {
            name.contains('_') || !name.contains(|c: char| c.is_ascii_lowercase())
        };
        let base = if name.starts_with('_') || name.starts_with("cuda") {
            format!("v{name}")
        } else if looks_like_macro || RESERVED.split(' ').any(|word| word == name) {
            format!("{name}_")
        } else {
            name.to_owned()
        };
        let mut count = self.counts.get(&base).copied().unwrap_or(0);
        let mut name = base.clone();
        while self.counts.contains_key(&name) {
            count += 1;
            name = format!("{}_v{count}", base.trim_end_matches('_'));
        }
        *self.counts.entry(base.clone()).or_default() += 1;
        self.counts.entry(name.clone()).or_insert(1);
        self.visible.push((name.clone(), base));
        name
    }
}
