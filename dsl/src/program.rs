//! Reads and parses some specs and all that they `use`, and finds their items by name.

use std::collections::HashMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::diagnostic::{Diagnostics, Error, Errors};
use crate::limits;
use crate::loader::Loader;
use crate::source::{FileId, Source, Span};
use crate::syntax::{self, Function, Grad, Item, Name, Op};

/// Parsed files, by [`FileId`].
#[derive(Default)]
pub struct Program {
    pub sources: Vec<Source>,
    pub files: Vec<File>,
    /// How many files the caller named. They come first.
    pub roots: usize,
}

pub struct File {
    pub origin: Origin,
    /// The files whose items it sees.
    pub uses: Vec<FileId>,
    /// Those of its `public use` lines, which its own users see too.
    passed_on: Vec<FileId>,
    /// The path in each `use` line, with the file that it reached.
    pub use_lines: Vec<(Span, FileId)>,
    pub functions: Table<Function>,
    pub ops: Table<Op>,
    /// By the name of their op.
    pub grads: Table<Grad>,
}

/// What makes two files the same one.
#[derive(Clone, PartialEq, Eq)]
pub enum Origin {
    Path(PathBuf),
    Library(String),
}

pub type Table<T> = HashMap<String, T>;

/// An item that other files can reach by name.
pub trait Exported: Sized {
    const KIND: &str;
    fn table(file: &File) -> &Table<Self>;
    fn name(&self) -> &Name;
}

impl Exported for Function {
    const KIND: &str = "function";
    fn table(file: &File) -> &Table<Self> {
        &file.functions
    }
    fn name(&self) -> &Name {
        &self.name
    }
}

impl Exported for Op {
    const KIND: &str = "op";
    fn table(file: &File) -> &Table<Self> {
        &file.ops
    }
    fn name(&self) -> &Name {
        &self.name
    }
}

impl Program {
    pub fn load(roots: &[(&Path, &str)], loader: &dyn Loader) -> Result<Self, Diagnostics> {
        let (program, errors) = Self::load_partly(roots, loader)?;
        errors.finish(&program.sources)?;
        Ok(program)
    }

    /// The items that could be read, and the mistakes that kept the others out.
    pub fn load_partly(roots: &[(&Path, &str)], loader: &dyn Loader) -> Result<(Self, Errors), Diagnostics> {
        let (mut program, mut errors) = (Self::default(), Errors::default());
        for (path, text) in roots {
            program.add(Origin::of(path), path, text).map_err(|why| Diagnostics::unreadable(path.into(), why))?;
        }
        program.roots = program.files.len();
        // A file is added once, so this ends even if files use each other.
        let mut next = 0;
        while next < program.files.len() {
            for item in syntax::parse(&program.sources[next].text, FileId(next), &mut errors) {
                if let Err(error) = program.define(FileId(next), item, loader) {
                    errors.report(error);
                }
            }
            next += 1;
        }
        (0..program.files.len()).for_each(|file| program.follow_public_uses(file));
        Ok((program, errors))
    }

    fn follow_public_uses(&mut self, file: usize) {
        let mut next = 0;
        while let Some(used) = self.files[file].uses.get(next) {
            for further in self.files[used.0].passed_on.clone() {
                self.files[file].see(further);
            }
            next += 1;
        }
    }

    fn find_file(&self, origin: &Origin) -> Option<FileId> {
        self.files.iter().position(|file| file.origin == *origin).map(FileId)
    }

    fn add(&mut self, origin: Origin, path: &Path, text: &str) -> io::Result<FileId> {
        if let Some(id) = self.find_file(&origin) {
            return Ok(id);
        }
        if text.len() > limits::FILE_BYTES {
            return Err(io::Error::other(limits::file_too_large()));
        }
        if self.files.len() == limits::FILES {
            return Err(io::Error::other(format!("a module can have at most {} files", limits::FILES)));
        }
        self.sources.push(Source::new(path, text));
        let (uses, passed_on, use_lines, functions, ops, grads) = Default::default();
        self.files.push(File { origin, uses, passed_on, use_lines, functions, ops, grads });
        Ok(FileId(self.files.len() - 1))
    }

    fn define(&mut self, id: FileId, item: Item, loader: &dyn Loader) -> Result<(), Error> {
        let file = &mut self.files[id.0];
        match item {
            Item::Function(function) => insert(&mut file.functions, function, Function::name, "function"),
            Item::Op(op) => insert(&mut file.ops, op, Op::name, "op"),
            Item::Grad(grad) => insert(&mut file.grads, grad, |grad| &grad.op, "the gradient of"),
            Item::Use { path: name, public } => {
                let used = self.import(id, &name.text, loader).map_err(|why| match why.kind() {
                    io::ErrorKind::NotFound => Error::new(name.span, format!("cannot find {}", name.text))
                        .hint("a path starts from the folder of this spec"),
                    _ => Error::new(name.span, format!("cannot read {}: {why}", name.text)),
                })?;
                let file = &mut self.files[id.0];
                file.use_lines.push((name.span, used));
                file.passed_on.extend((public && !file.passed_on.contains(&used)).then_some(used));
                file.see(used);
                Ok(())
            }
        }
    }

    /// Looks beside the user and then in the library. A library spec sees only the library.
    fn import(&mut self, user: FileId, name: &str, loader: &dyn Loader) -> io::Result<FileId> {
        if let Origin::Path(_) = self.files[user.0].origin {
            let path = self.sources[user.0].path.parent().unwrap_or(Path::new("")).join(name);
            let origin = Origin::of(&path);
            if let Some(id) = self.find_file(&origin) {
                return Ok(id);
            }
            match loader.read(&path) {
                Err(why) if why.kind() == io::ErrorKind::NotFound => {}
                text => return self.add(origin, &path, &text?),
            }
        }
        let text = loader.library(name).ok_or(io::ErrorKind::NotFound)?;
        self.add(Origin::Library(name.to_owned()), Path::new(name), text)
    }

    /// The item that a name means where it is written: its own file's, or else that of a file which that one uses.
    pub fn find<T: Exported>(&self, name: &Name) -> Result<Option<&T>, Error> {
        let file = &self.files[name.span.file.0];
        if let Some(own) = T::table(file).get(&name.text) {
            return Ok(Some(own));
        }
        let mut found = file.uses.iter().filter_map(|used| T::table(&self.files[used.0]).get(&name.text));
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => {
                Err(Error::new(name.span, format!("two used files have the {} `{}`", T::KIND, name.text))
                    .hint("rename one of them")
                    .note(first.name().span, "one is here")
                    .note(second.name().span, "the other is here"))
            }
            (only, _) => Ok(only),
        }
    }

    /// The error for a name that [`Self::find`] does not know, and that is not among the `built_in` ones.
    pub fn unknown<'a, T: Exported + 'a>(&'a self, name: &Name, built_in: impl Iterator<Item = &'a str>) -> Error {
        let error = Error::new(name.span, format!("unknown {} `{}`", T::KIND, name.text));
        if let Some(owner) = self.files.iter().position(|file| T::table(file).contains_key(&name.text)) {
            return error.hint(format!("add `use \"{}\";`", self.sources[owner].name()));
        }
        let file = &self.files[name.span.file.0];
        let visible = file.uses.iter().map(|used| &self.files[used.0]).chain([file]);
        error.suggest(&name.text, visible.flat_map(|file| T::table(file).keys().map(String::as_str)).chain(built_in))
    }

    pub fn text(&self, span: Span) -> &str {
        &self.sources[span.file.0].text[span.range()]
    }

    /// The paths of the files that are not from the library.
    pub fn paths(&self) -> Vec<PathBuf> {
        let own = self.files.iter().zip(&self.sources).filter(|(file, _)| matches!(file.origin, Origin::Path(_)));
        own.map(|(_, source)| source.path.clone()).collect()
    }
}

impl File {
    fn see(&mut self, other: FileId) {
        self.uses.extend((!self.uses.contains(&other)).then_some(other));
    }
}

impl Origin {
    /// Resolves links if the file is on disk, and just `.` and `..` if a loader makes it up.
    fn of(path: &Path) -> Self {
        Self::Path(path.canonicalize().unwrap_or_else(|_| {
            let mut plain = PathBuf::new();
            for part in path.components().filter(|part| *part != Component::CurDir) {
                match part {
                    Component::ParentDir if plain.file_name().is_some() => drop(plain.pop()),
                    _ => plain.push(part),
                }
            }
            plain
        }))
    }
}

fn insert<T>(table: &mut Table<T>, item: T, name_of: fn(&T) -> &Name, kind: &str) -> Result<(), Error> {
    let name = name_of(&item);
    if let Some(first) = table.get(&name.text) {
        let error = Error::new(name.span, format!("{kind} `{}` is defined twice", name.text));
        return Err(error.hint("rename or remove one").note(name_of(first).span, "first defined here"));
    }
    table.insert(name.text.clone(), item);
    Ok(())
}
