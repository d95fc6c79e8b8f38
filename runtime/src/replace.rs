//! Writes a file so that a failure leaves its old contents.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// As [`fs::write`], but through a temporary file beside the real one, which is renamed once it is whole.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    // Renaming would go through even where the file itself must not be written, so that is tried first.
    let old = match File::options().write(true).open(path) {
        Ok(mut file) if !file.metadata()?.is_file() => return file.write_all(contents),
        Ok(file) => Some(file.metadata()?),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let path = follow_links(std::path::absolute(path)?);
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    // Opened by hand, so that a new file gets the usual permissions and not tempfile's.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // A user can keep a group that they are in, but only root can keep another owner.
            let _ = fchown(&file, None, Some(old.gid())).and_then(|()| fchown(&file, Some(old.uid()), None));
        }
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file_mut().write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Where a chain of symbolic links ends, even if no file is there yet. Opening the path has ruled out a loop.
fn follow_links(mut path: PathBuf) -> PathBuf {
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    path
}
