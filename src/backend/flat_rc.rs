//! An `Rc` that the fast paths can follow without adding an offset.
#![allow(unsafe_code)]

use alloc::rc::Rc;
use core::ops::Deref;

/// An `Rc<T>` beside a pointer straight to its `T`, past the reference counts.
pub(crate) struct FlatRc<T> {
    rc: Rc<T>,
    value: *const T,
}

impl<T> FlatRc<T> {
    pub fn new(rc: Rc<T>) -> Self {
        Self { value: Rc::as_ptr(&rc), rc }
    }

    #[inline(always)]
    pub fn rc(&self) -> &Rc<T> {
        &self.rc
    }
}

impl<T> Deref for FlatRc<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `rc` keeps the value alive, and is never lent mutably.
        unsafe { &*self.value }
    }
}
