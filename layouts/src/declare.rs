//! The `layout!` macro.

/// Declares [`Layout`](crate::Layout)s, and sets of them. All implement `Copy`, `Debug` and `PartialEq`.
///
/// ```
/// bluebell_layouts::layout! {
///     pub struct OrderId(pub u64);
///     pub enum Side: u32 { Buy = 1, Sell = 2 }
///
///     pub struct Order where line = 64, slot = 64 {
///         pub id: OrderId,
///         #[at(8)]
///         pub side: Side,
///         #[since(2, default = 1)]
///         pub lots: u32,
///     }
///
///     pub enum Request { New(Order) = 1, Cancel(OrderId) = 2 }
/// }
/// ```
///
/// The `where` clause and the attributes are optional. The build fails on padding, on a field that is not
/// itself a layout, on a field that is not at its pinned offset, and on a slot that is too small.
#[macro_export]
macro_rules! layout {
    ($($items:tt)*) => {
        $crate::__declare! { "::bluebell_layouts::__private::zerocopy" $($items)* }
    };
}

/// zerocopy's derives take their crate's path only as a string, which cannot hold `$crate`. So each
/// crate that offers `layout!` passes in its own.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare {
    // Without recursion, so that there can be any number of them.
    ($zerocopy:tt $(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(where $($key:ident = $value:literal),+ $(,)?)? { $($fields:tt)* }
    )*) => {$(
        $crate::__struct! {
            $zerocopy $(#[$attribute])* $visibility $name [$($($key = $value)+)?] $($fields)*
        }
    )*};
    ($zerocopy:tt
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(where $($key:ident = $value:literal),+ $(,)?)? { $($fields:tt)* }
        $($rest:tt)*
    ) => {
        $crate::__struct! {
            $zerocopy $(#[$attribute])* $visibility $name [$($($key = $value)+)?] $($fields)*
        }
        $crate::__declare! { $zerocopy $($rest)* }
    };
    ($zerocopy:tt
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident($(#[doc = $doc:expr])* $inner_visibility:vis $inner:ty $(,)?);
        $($rest:tt)*
    ) => {
        $crate::__layout! {
            $zerocopy $name = $crate::__named!($name, $inner, []);
            #[derive(Debug)]
            $(#[$attribute])*
            $visibility struct $name(
                $(#[doc = $doc])* #[cfg(doc)] $inner_visibility $inner,
                $(#[doc = $doc])* #[cfg(not(doc))] $inner_visibility $crate::__checked!($name, $inner),
            );
        }
        $crate::__declare! { $zerocopy $($rest)* }
    };
    ($zerocopy:tt
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident: $integer:ident { $($variants:tt)* }
        $($rest:tt)*
    ) => {
        $crate::__enum! { $integer $integer $zerocopy $(#[$attribute])* $visibility $name { $($variants)* } }
        $crate::__declare! { $zerocopy $($rest)* }
    };
    ($zerocopy:tt
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident { $($kinds:tt)* }
        $($rest:tt)*
    ) => {
        $crate::__set! { $(#[$attribute])* $visibility $name { $($kinds)* } }
        $crate::__declare! { $zerocopy $($rest)* }
    };
    ($zerocopy:tt $($other:tt)+) => {
        ::core::compile_error!(
            "`layout!` declares `struct A { a: u64 }`, `struct B(u64);`, `enum C: u8 { D = 1 }` and \
             `enum E { F(A) = 1 }`, without generics"
        );
    };
}

/// What every layout has. `$item` is its struct, and `$declaration` its `Description`.
#[doc(hidden)]
#[macro_export]
macro_rules! __layout {
    ($zerocopy:tt $name:ident = $declaration:expr; $($item:tt)*) => {
        #[derive(
            Clone,
            Copy,
            PartialEq,
            $crate::__private::zerocopy::FromBytes,
            $crate::__private::zerocopy::Immutable,
            $crate::__private::zerocopy::IntoBytes,
            $crate::__private::zerocopy::KnownLayout,
        )]
        #[zerocopy(crate = $zerocopy)]
        #[repr(C)]
        $($item)*

        impl $name {
            const __DECLARATION: $crate::Description = $declaration;
            const __IS_SOUND: bool = $crate::__private::check(&Self::__DECLARATION);
        }

        impl $crate::Layout for $name {
            const SHAPE: &'static $crate::__private::Shape =
                Self::__DECLARATION.parts().0;
            const LINE: usize = Self::__DECLARATION.parts().1;
            const SLOT: ::core::option::Option<usize> =
                Self::__DECLARATION.parts().2;
        }

        const _: () = if $name::__IS_SOUND {
            $crate::__private::check_size::<$name>()
        };
    };
}

/// The type of one of `$name`'s fields. Documentation shows the plain one instead.
#[doc(hidden)]
#[macro_export]
macro_rules! __checked {
    ($name:ident, $type:ty) => {
        <$type as $crate::__private::Checked<{ $name::__IS_SOUND }>>::Type
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __named {
    ($name:ident, $inner:ty, $values:expr) => {{
        let (_, line, slot) = <$inner as $crate::Layout>::DESCRIPTION.parts();
        let shape = &const {
            $crate::__private::Shape::Named {
                name: ::core::stringify!($name),
                inner: <$inner as $crate::Layout>::SHAPE,
                values: &$values,
            }
        };
        $crate::Description::new(shape, line, slot)
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __struct {
    ($zerocopy:tt $(#[$attribute:meta])* $visibility:vis $name:ident [$($key:ident = $value:literal)*] $(
        $(#[
            $(at($pinned:expr))?
            $(was($was:ident))?
            $(since($since:literal $(, within = $reserve:ident $(: $reserve_type:ty)?)? $(, default = $default:expr)?))?
            $(doc = $doc:expr)?
        ])*
        $field_visibility:vis $field:ident: $type:ty
    ),* $(,)?) => {
        $crate::__layout! {
            $zerocopy $name = {
                let shape = &const { $crate::__private::Shape::Struct {
                name: ::core::stringify!($name),
                fields: &const { $crate::__private::place([$(
                    $crate::__private::Field::new(::core::stringify!($field), <$type as $crate::Layout>::SHAPE)
                    $(
                        $(.pinned($pinned))?
                        $(.identity(::core::stringify!($was)))?
                        $(
                            .since($since)
                            $(.reserve(::core::stringify!($reserve), &[$(<$reserve_type as $crate::Layout>::SHAPE)?]))?
                            $(.default(|bytes| {
                                let default: $type = $default;
                                bytes.copy_from_slice($crate::Layout::bytes(&default));
                            }))?
                        )?
                    )*
                ),*]) } } };
                let declared = $crate::Description::new(shape, 64, ::core::option::Option::None);
                $(let declared = $crate::__option!(declared, $key = $value);)*
                declared
            };
            #[derive(Debug)]
            $(#[$attribute])*
            $visibility struct $name {
                $(
                    $($(#[doc = $doc])?)* #[cfg(doc)] $field_visibility $field: $type,
                    $($(#[doc = $doc])?)* #[cfg(not(doc))] $field_visibility $field: $crate::__checked!($name, $type),
                )*
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __option {
    ($declared:ident, line = $bytes:literal) => {
        $declared.line($bytes)
    };
    ($declared:ident, slot = $bytes:literal) => {
        $declared.slot($bytes)
    };
    ($declared:ident, $other:ident = $bytes:literal) => {
        ::core::compile_error!("a layout's options are `line` and `slot`")
    };
}

/// An enum over an integer is a newtype with a constant for each variant, so that any value is valid.
#[doc(hidden)]
#[macro_export]
macro_rules! __enum {
    (@ $integer:ident $zerocopy:tt $(#[$attribute:meta])* $visibility:vis $name:ident {
        $($(#[doc = $doc:expr])* $variant:ident = $value:expr),* $(,)?
    }) => {
        $crate::__layout! {
            $zerocopy $name = $crate::__named!($name, $integer, [
                $((::core::stringify!($variant), $name::$variant.0 as i128)),*
            ]);
            $(#[$attribute])*
            $visibility struct $name(
                /// The value on the wire, which may be one that this program has no name for.
                pub $integer
            );
        }

        #[allow(non_upper_case_globals, dead_code, missing_docs)]
        impl $name {
            $($(#[doc = $doc])* pub const $variant: Self = Self($value);)*

            /// The name of its variant, if this program has one for its value.
            pub const fn name(self) -> ::core::option::Option<&'static str> {
                $(if self.0 == Self::$variant.0 {
                    return ::core::option::Option::Some(::core::stringify!($variant));
                })*
                ::core::option::Option::None
            }
        }

        impl ::core::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self.name() {
                    ::core::option::Option::Some(name) => f.write_str(name),
                    ::core::option::Option::None => f.debug_tuple(::core::stringify!($name)).field(&self.0).finish(),
                }
            }
        }
    };
    (@ $($other:tt)*) => {
        ::core::compile_error!("give each variant its value on the wire, as in `Buy = 1`");
    };
    (u8 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    (u16 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    (u32 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    (u64 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    (i8 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    (i16 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    (i32 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    (i64 $($rest:tt)*) => { $crate::__enum! { @ $($rest)* } };
    ($($other:tt)*) => {
        ::core::compile_error!("an enum's values are integers of 8 to 64 bits, as in `enum Side: u8`");
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __set {
    ($(#[$attribute:meta])* $visibility:vis $name:ident {
        $($(#[doc = $doc:expr])* $kind:ident($type:ty) = $tag:literal),* $(,)?
    }) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "a kind cannot be boxed")]
        $(#[$attribute])*
        $visibility enum $name {
            $($(#[doc = $doc])* $kind(#[cfg(doc)] $type, #[cfg(not(doc))] $crate::__checked!($name, $type)),)*
        }

        impl $name {
            const __DECLARATION: $crate::Description = {
                const __KINDS: &[$crate::__private::Kind] = &[$($crate::__private::Kind {
                    name: ::core::stringify!($kind),
                    tag: $tag,
                    layout: <$type as $crate::Layout>::DESCRIPTION,
                }),*];
                let shape = &$crate::__private::Shape::Set { name: ::core::stringify!($name), kinds: __KINDS };
                $crate::Description::new(shape, 64, ::core::option::Option::None)
            };
            const __IS_SOUND: bool = $crate::__private::check(&Self::__DECLARATION);
        }

        #[allow(dead_code)]
        impl $name {
            /// Its kinds and their layouts, for a record.
            pub const DESCRIPTION: $crate::Description = Self::__DECLARATION;

            /// The number that stands for its kind on the wire.
            pub const fn tag(&self) -> u16 {
                match *self { $(Self::$kind(_) => $tag,)* }
            }
        }

        const _: () = {
            assert!($name::__IS_SOUND);

            enum __Index { $($kind),* }

            impl $crate::Message for $name {
                const CONTENTS: $crate::Description = Self::DESCRIPTION;

                #[inline(always)]
                fn write_with<'a, __W: $crate::__private::Writer<'a>>(&'a self, writer: __W) -> __W::Output {
                    match *self {
                        $(Self::$kind(ref value) => writer.write(__Index::$kind as usize, $tag, value),)*
                    }
                }

                #[inline(always)]
                fn read_with<__R: $crate::__private::Reader>(reader: &mut __R) -> ::core::option::Option<Self> {
                    $(if reader.has($tag, ::core::mem::size_of::<$crate::__checked!($name, $type)>()) {
                        return reader.read(__Index::$kind as usize).map(Self::$kind);
                    })*
                    ::core::option::Option::None
                }
            }
        };
    };
    ($($other:tt)*) => {
        ::core::compile_error!(
            "give each kind of a set its layout and its tag, as in `New(Order) = 1`; an enum over an \
             integer names that, as in `enum Side: u8`"
        );
    };
}
