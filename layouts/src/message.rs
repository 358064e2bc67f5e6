//! What one direction of a mailbox carries: a layout, or a set of them.

use crate::{Description, Layout};

/// The most kinds in a set.
pub const MAX_KINDS: usize = 256;

/// A [`Layout`], or a message set declared with `layout!`. Do not implement it by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a layout nor a message set",
    note = "declare it inside `layout!`"
)]
pub trait Message: Copy + 'static {
    #[doc(hidden)]
    const CONTENTS: Description;

    /// Has `writer` send it. A plain layout is kind 0, with tag 0.
    #[doc(hidden)]
    fn write_with<'a, W: Writer<'a>>(&'a self, writer: W) -> W::Output;

    /// Has `reader` read the kind that it has, if that is one of these.
    #[doc(hidden)]
    fn read_with<R: Reader>(reader: &mut R) -> Option<Self>;
}

/// Takes a message of any kind.
pub trait Writer<'a> {
    /// What it makes of it.
    type Output;

    /// Takes the layout of the kind at `index` in its set.
    fn write<T: Layout>(self, index: usize, tag: u16, value: &'a T) -> Self::Output;
}

/// Gives a message of any kind.
pub trait Reader {
    /// Whether it has a message of the kind with this `tag`, which this end declares with `size` bytes.
    fn has(&self, tag: u16, size: usize) -> bool;

    /// Gives the layout of the kind at `index` in its set.
    fn read<T: Layout>(&mut self, index: usize) -> Option<T>;
}

#[diagnostic::do_not_recommend]
impl<T: Layout> Message for T {
    const CONTENTS: Description = T::DESCRIPTION;

    #[inline(always)]
    fn write_with<'a, W: Writer<'a>>(&'a self, writer: W) -> W::Output {
        writer.write(0, 0, self)
    }

    #[inline(always)]
    fn read_with<R: Reader>(reader: &mut R) -> Option<Self> {
        reader.read(0)
    }
}
