//! A worker and what borrows it, as one value.

use super::{Worker, WorkerState};
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::fmt;
use core::marker::PhantomData;
use core::ptr::NonNull;

/// A type that borrows a worker, named without that borrow so that a [`Bundle`] can hold it.
///
/// Every endpoint and [`Client`](crate::rpc::Client) has this. For a struct of your own it is one line.
pub trait Bundled: 'static {
    /// The same type, borrowing a worker for `'w`.
    type On<'w>;
}

/// Owns a worker and the endpoints that borrow it, so that a struct can keep both without a lifetime.
///
/// ```
/// use bluebell::mailbox::Mailbox;
/// use bluebell::{Bundle, Bundled, connect};
///
/// struct Links<'w> {
///     orders: Mailbox<'w, u64>,
///     venue: Mailbox<'w, u64>,
/// }
///
/// impl Bundled for Links<'static> {
///     type On<'w> = Links<'w>;
/// }
///
/// # let worker = bluebell::sim::Simulator::new().device()?.worker()?;
/// let mut engine = Bundle::<Links>::new(worker, |worker| {
///     connect::pair(worker, worker).map(|(orders, venue)| Links { orders, venue })
/// })?;
/// engine.with(|_, links| links.orders.try_send(&7))?;
/// # assert_eq!(engine.with(|_, links| links.venue.recv(std::time::Duration::from_secs(60)))?, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Bundle<T: Bundled> {
    /// First, so that it is dropped first. Its lifetime is the worker's, and is never shown as `'static`.
    contents: Pinned<T::On<'static>>,
    worker: Pinned<Worker>,
}

/// A box that may be borrowed from while it moves, which a `Box`, being unique, may not.
struct Pinned<T>(NonNull<T>, PhantomData<T>);

impl<T> Pinned<T> {
    fn new(value: T) -> Self {
        Self(NonNull::from(Box::leak(Box::new(value))), PhantomData)
    }
}

impl<T> Drop for Pinned<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, of this type but for a lifetime, and whatever borrowed it is gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<T: Bundled> Bundle<T> {
    /// Takes `worker`, and whatever `make` makes on it.
    pub fn new<E>(
        worker: Worker,
        make: impl for<'w> FnOnce(&'w Worker) -> Result<T::On<'w>, E>,
    ) -> Result<Self, E> {
        let worker = Pinned::new(worker);
        // SAFETY: the worker stays where it is until the contents have been dropped. `make` has to work for
        // any lifetime, so the borrow can be kept nowhere but in them.
        let contents = Pinned::new(make(unsafe { worker.0.as_ref() })?);
        Ok(Self { contents, worker })
    }

    /// Runs `work` on the worker and its contents.
    #[inline]
    pub fn with<R>(&mut self, work: impl for<'w> FnOnce(&'w Worker, &mut T::On<'w>) -> R) -> R {
        // SAFETY: `self` is borrowed mutably, so nothing else refers to the contents. As in `new`, `work`
        // can neither keep a borrow of the worker elsewhere, nor put a shorter one into the contents.
        unsafe { work(self.worker.0.as_ref(), self.contents.0.as_mut()) }
    }

    /// The worker, to poll or to wait on.
    #[inline]
    pub fn worker(&self) -> &Worker {
        // SAFETY: it lives as long as `self`, and is never borrowed mutably.
        unsafe { self.worker.0.as_ref() }
    }
}

impl<T: Portable> Bundle<T> {
    /// Wraps it for the journey to another thread, so that one thread can set a connection up or tear it
    /// down while another uses it.
    ///
    /// # Errors
    ///
    /// It comes back if its endpoint is on another worker than its own.
    pub fn into_parcel(mut self) -> Result<Parcel<T>, Self> {
        let is_at_home =
            self.with(|worker, endpoint| Rc::ptr_eq(&T::home(endpoint), worker.state()));
        if is_at_home { Ok(Parcel(self)) } else { Err(self) }
    }
}

/// What can go to another thread with its worker: an endpoint, or a [`Client`](crate::rpc::Client).
#[expect(private_bounds, reason = "it seals the trait")]
pub trait Portable: Bundled + Resident {}

/// A type that shares nothing that is not `Sync` but with its worker.
pub(crate) trait Resident: Bundled {
    fn home(endpoint: &Self::On<'_>) -> Rc<WorkerState>;
}

/// A [`Bundle`] on its way to another thread. Nothing drives its worker meanwhile. Dropping it tears the
/// connection down, on the thread that drops it.
pub struct Parcel<T: Portable>(Bundle<T>);

// SAFETY: a worker can move once all that borrows it is gone, forgotten, or moves with it. All such values
// are in the bundle, since its closures can keep them nowhere else. It has been checked to hold only an
// endpoint of that worker, which is `Resident`, and cannot be changed until it is opened.
unsafe impl<T: Portable> Send for Parcel<T> {}

impl<T: Portable> Parcel<T> {
    /// Makes it this thread's.
    pub fn open(self) -> Bundle<T> {
        self.0
    }
}

impl<T: Bundled> fmt::Debug for Bundle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle").field("worker", self.worker()).finish_non_exhaustive()
    }
}

impl<T: Portable> fmt::Debug for Parcel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parcel").finish_non_exhaustive()
    }
}

/// Makes an endpoint [`Bundled`] and [`Portable`].
macro_rules! portable {
    ($name:ident<'w $(, $parameter:ident: $bound:ident)*>) => {
        impl<$($parameter: $bound),*> crate::worker::Bundled for $name<'static, $($parameter),*> {
            type On<'w> = $name<'w, $($parameter),*>;
        }

        impl<$($parameter: $bound),*> crate::worker::Portable for $name<'static, $($parameter),*> {}

        impl<$($parameter: $bound),*> crate::worker::Resident for $name<'static, $($parameter),*> {
            fn home(endpoint: &Self::On<'_>) -> alloc::rc::Rc<crate::worker::WorkerState> {
                endpoint.link().worker().clone()
            }
        }
    };
}
pub(crate) use portable;
