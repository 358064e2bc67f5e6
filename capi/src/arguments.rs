//! Reading what C passes. A null pointer is an error, and any other is trusted as the header says.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{ptr, slice};

use bluebell::Deadline;

use crate::status::{Outcome, invalid};

#[inline(always)]
pub fn need<T>(pointer: Option<T>) -> Outcome<T> {
    pointer.ok_or_else(|| invalid("a pointer is null that may not be"))
}

/// Writes a result that the caller may not want.
#[inline(always)]
pub fn tell<T>(place: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(place) = place {
        place.write(value);
    }
}

/// Hands the caller what `make` gives, or a null pointer.
pub fn create<T>(
    place: Option<&mut MaybeUninit<*mut T>>,
    make: impl FnOnce() -> Outcome<T>,
) -> Outcome {
    let place = need(place)?.write(ptr::null_mut());
    *place = Box::into_raw(Box::new(make()?));
    Ok(())
}

#[inline(always)]
pub fn deadline(timeout_ns: u64) -> Deadline {
    Duration::from_nanos(timeout_ns).into()
}

/// `None` for a call that is not to wait.
#[inline(always)]
pub fn patience(timeout_ns: u64) -> Option<Deadline> {
    (timeout_ns != 0).then(|| deadline(timeout_ns))
}

#[cold]
fn no_array<'a, T>(len: usize) -> Outcome<&'a mut [T]> {
    if len == 0 {
        Ok(&mut [])
    } else {
        Err(invalid(format_args!("an array of {len} is null, or impossibly long")))
    }
}

/// # Safety
///
/// Unless it is null, `start` points to `len` values that nothing changes during the call.
#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> Outcome<&'a [T]> {
    if start.is_null() || len > isize::MAX as usize / size_of::<T>() {
        return no_array(len).map(|none| &*none);
    }
    // SAFETY: it is not null and not too long, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(start, len) })
}

/// # Safety
///
/// Unless it is null, `start` points to room for `len` values that nothing else uses during the call. They
/// are only ever written.
#[inline(always)]
pub unsafe fn room<'a, T>(start: *mut T, len: usize) -> Outcome<&'a mut [T]> {
    if start.is_null() || len > isize::MAX as usize / size_of::<T>() {
        return no_array(len);
    }
    // SAFETY: as in `array`.
    Ok(unsafe { slice::from_raw_parts_mut(start, len) })
}

/// # Safety
///
/// As [`array`].
#[inline(always)]
pub unsafe fn bytes<'a>(start: *const c_void, len: usize) -> Outcome<&'a [u8]> {
    // SAFETY: the caller's promise is the same.
    unsafe { array(start.cast(), len) }
}

/// # Safety
///
/// Unless it is null, `start` points to text that ends in a zero byte, and that nothing changes during the call.
pub unsafe fn text<'a>(start: *const c_char) -> Outcome<Option<&'a str>> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_str());
    text.transpose().map_err(|_| invalid("a text is not UTF-8"))
}

/// A struct that starts with its own size, in a `size_t`, and whose every field may be zero.
///
/// # Safety
///
/// Any bytes are a valid value.
pub unsafe trait Options: Copy {
    /// Its size when it was first released. Fields are only ever added at its end.
    const FIRST_SIZE: usize;
}

/// A null pointer stands for the defaults. So do the fields that an older caller lacks.
///
/// # Safety
///
/// Unless it is null, `given` points to as many bytes as its first field says.
pub unsafe fn options<T: Options>(given: *const T) -> Outcome<T> {
    // SAFETY: it is not null, and every version starts with its size.
    let size = if given.is_null() { 0 } else { unsafe { given.cast::<usize>().read() } };
    if !given.is_null() && !(T::FIRST_SIZE..=4096).contains(&size) {
        return Err(invalid(format_args!(
            "the `size` of some options is {size}; set it to their `sizeof`"
        )));
    }
    // SAFETY: the caller vouches for `size` bytes.
    let given = unsafe { bytes(given.cast(), size)? };
    let (known, newer) = given.split_at(size.min(size_of::<T>()));
    if newer.iter().any(|&byte| byte != 0) {
        return Err(invalid("some options use a field that this library is too old for"));
    }
    let mut options = MaybeUninit::<T>::zeroed();
    // SAFETY: `known` is no longer than a `T`, of which any bytes are one.
    unsafe {
        ptr::copy_nonoverlapping(known.as_ptr(), options.as_mut_ptr().cast(), known.len());
        Ok(options.assume_init())
    }
}
