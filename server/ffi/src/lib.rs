//! A C interface to four crates. `abi.h` declares it, and says how results and errors travel.

mod grammar;
mod picture;
mod python;
mod template;
mod tokenizer;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Elements that the other side owns.
#[repr(C)]
struct Slice<T> {
    data: *const T,
    size: usize,
}

impl<T> Slice<T> {
    fn of(elements: &[T]) -> Self {
        Self { data: elements.as_ptr(), size: elements.len() }
    }

    fn get(&self) -> &[T] {
        // SAFETY: the caller keeps `size` elements alive during the call. An empty C++ span may be null.
        if self.size == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.data, self.size) } }
    }
}

impl Slice<u8> {
    fn text(&self) -> Result<&str> {
        Ok(std::str::from_utf8(self.get())?)
    }
}

/// Appends to a container that the other side owns.
#[repr(C)]
struct Sink<T> {
    target: *mut c_void,
    append: extern "C" fn(*mut c_void, Slice<T>),
}

impl<T> Sink<T> {
    fn put(&self, elements: &[T]) {
        (self.append)(self.target, Slice::of(elements));
    }
}

/// Runs `work`, turning an error or a panic into a message and `None`.
fn attempt<T>(error: &Sink<u8>, work: impl FnOnce() -> Result<T>) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the library panicked".into()));
    result.map_err(|cause| error.put(cause.to_string().as_bytes())).ok()
}

#[unsafe(no_mangle)]
extern "C" fn wl_utf8_lossy(bytes: Slice<u8>, out: Sink<u8>) {
    out.put(String::from_utf8_lossy(bytes.get()).as_bytes());
}
