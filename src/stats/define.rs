/// Defines a public set of statistics: a `u64` for each name, with `iter`, `+`, `-`, `Sum` and `Display`.
///
/// `pub struct Stats from Counters { .. }` also defines `Counters`, with a [`Counter`](super::Counter) for each
/// name, as the [`Source`](super::Source) of `Stats`. Without `from`, write a source that derives the values.
macro_rules! statistics {
    ($(#[$meta:meta])* pub struct $stats:ident from $counters:ident { $($(#[$doc:meta])* $name:ident,)+ }) => {
        $crate::stats::statistics! { $(#[$meta])* pub struct $stats { $($(#[$doc])* $name,)+ } }

        // On cache lines of their own, so that a reader disturbs nothing else.
        #[derive(Debug, Default)]
        #[repr(align(64))]
        pub(crate) struct $counters {
            $(pub(crate) $name: $crate::stats::Counter,)+
        }

        impl $crate::stats::Source<$stats> for $counters {
            fn read(&self) -> $stats {
                $stats { $($name: self.$name.get(),)+ }
            }
        }
    };
    ($(#[$meta:meta])* pub struct $stats:ident { $($(#[$doc:meta])* $name:ident,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $stats {
            $($(#[$doc])* pub $name: u64,)+
        }

        impl $stats {
            /// The name and value of each field.
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + Clone + use<> {
                [$((stringify!($name), self.$name),)+].into_iter()
            }
        }

        impl core::ops::Add for $stats {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($name: self.$name.wrapping_add(other.$name),)+ }
            }
        }

        /// What happened since an earlier reading. No difference goes below zero.
        impl core::ops::Sub for $stats {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)+ }
            }
        }

        impl core::iter::Sum for $stats {
            fn sum<I: Iterator<Item = Self>>(sets: I) -> Self {
                sets.fold(Self::default(), core::ops::Add::add)
            }
        }

        /// A table of names and values.
        impl core::fmt::Display for $stats {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                $crate::stats::write_table(f, self.iter())
            }
        }
    };
}

pub(crate) use statistics;
