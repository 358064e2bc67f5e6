//! Opening the shared libraries and finding their functions.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_uint, c_void};
use core::fmt;
use core::mem::transmute;
use core::ptr::NonNull;

use libc::sockaddr;

use crate::layout::Symbol;
use crate::*;

/// Why a library cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadError {
    /// The dynamic loader could not open it.
    Missing {
        /// The library's file name.
        library: &'static str,
    },
    /// It lacks a function that bluebell needs.
    TooOld {
        /// The library's file name.
        library: &'static str,
        /// The function.
        symbol: &'static str,
        /// The symbol version that was asked for.
        version: &'static str,
    },
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { library } => write!(f, "{library} cannot be loaded"),
            Self::TooOld { library, symbol, version } => {
                write!(f, "{library} is too old: it has no {symbol}@{version}")
            }
        }
    }
}

impl core::error::Error for LoadError {}

/// An open library. It is never closed, since its functions are handed out as `'static`.
struct Library(NonNull<c_void>);

impl Library {
    fn open(file: &CStr) -> Option<Self> {
        // SAFETY: the name is terminated. Loading runs the library's constructors, and
        // rdma-core's only register its providers.
        NonNull::new(unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW) }).map(Self)
    }

    #[cfg(target_env = "gnu")]
    fn find(&self, name: &CStr, version: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open and both strings are terminated.
        NonNull::new(unsafe { libc::dlvsym(self.0.as_ptr(), name.as_ptr(), version.as_ptr()) })
    }

    /// Only glibc has `dlvsym`. Every pinned version is also its symbol's default one.
    #[cfg(not(target_env = "gnu"))]
    fn find(&self, name: &CStr, _version: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open and the name is terminated.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

macro_rules! c_string {
    ($text:expr) => {
        const {
            match CStr::from_bytes_with_nul(concat!($text, "\0").as_bytes()) {
                Ok(string) => string,
                Err(_) => panic!("a name contains a zero byte"),
            }
        }
    };
}

/// Declares a library's functions as `name @ "version": fn(arguments) -> result;`.
macro_rules! library {
    (
        $(#[$meta:meta])*
        struct $library:ident = $file:literal;
        required { $($name:ident @ $version:literal: fn($($arg:ty),*) $(-> $result:ty)?;)* }
        optional { $($opt:ident @ $opt_version:literal: fn($($opt_arg:ty),*) -> $opt_result:ty;)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct $library {
            $(
                #[doc = concat!("`", stringify!($name), "@", $version, "`.")]
                pub $name: unsafe extern "C" fn($($arg),*) $(-> $result)?,
            )*
            $(
                #[doc = concat!("`", stringify!($opt), "@", $opt_version, "`, if present.")]
                pub $opt: Option<unsafe extern "C" fn($($opt_arg),*) -> $opt_result>,
            )*
        }

        impl $library {
            /// The library's file name.
            pub const FILE: &str = $file;

            /// The functions that [`load`](Self::load) looks for.
            pub const SYMBOLS: &[Symbol] = &[
                $(Symbol {
                    name: stringify!($name),
                    version: $version,
                    arguments: &[$(stringify!($arg)),*],
                    result: stringify!($($result)?),
                },)*
                $(Symbol {
                    name: stringify!($opt),
                    version: $opt_version,
                    arguments: &[$(stringify!($opt_arg)),*],
                    result: stringify!($opt_result),
                },)*
            ];

            /// Opens the library, for the rest of the process's life, and finds its functions.
            #[allow(clippy::missing_transmute_annotations, reason = "the field gives the type")]
            pub fn load() -> Result<Self, LoadError> {
                let library =
                    Library::open(c_string!($file)).ok_or(LoadError::Missing { library: $file })?;
                Ok(Self {
                    $($name: {
                        let symbol = stringify!($name);
                        let address = library
                            .find(c_string!(stringify!($name)), c_string!($version))
                            .ok_or(LoadError::TooOld { library: $file, symbol, version: $version })?;
                        // SAFETY: the function must have the declared signature, which is what
                        // its symbol version fixes.
                        unsafe { transmute::<NonNull<c_void>, _>(address) }
                    },)*
                    $($opt: {
                        let address =
                            library.find(c_string!(stringify!($opt)), c_string!($opt_version));
                        // SAFETY: as for a required function; `None` is null in both types.
                        unsafe { transmute::<Option<NonNull<c_void>>, _>(address) }
                    },)*
                })
            }
        }
    };
}

library! {
    /// The functions of libibverbs. The required ones are all in rdma-core 32.
    struct Verbs = "libibverbs.so.1";
    required {
        ibv_get_device_list @ "IBVERBS_1.1": fn(*mut c_int) -> *mut *mut ibv_device;
        ibv_free_device_list @ "IBVERBS_1.1": fn(*mut *mut ibv_device);
        ibv_open_device @ "IBVERBS_1.1": fn(*mut ibv_device) -> *mut ibv_context;
        ibv_close_device @ "IBVERBS_1.1": fn(*mut ibv_context) -> c_int;
        ibv_fork_init @ "IBVERBS_1.1": fn() -> c_int;
        ibv_query_device @ "IBVERBS_1.1": fn(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        ibv_query_port @ "IBVERBS_1.1": fn(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        _ibv_query_gid_table @ "IBVERBS_1.11":
            fn(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
        _ibv_query_gid_ex @ "IBVERBS_1.11":
            fn(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
        ibv_query_pkey @ "IBVERBS_1.1": fn(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
        ibv_get_async_event @ "IBVERBS_1.1": fn(*mut ibv_context, *mut ibv_async_event) -> c_int;
        ibv_ack_async_event @ "IBVERBS_1.1": fn(*mut ibv_async_event);
        ibv_alloc_pd @ "IBVERBS_1.1": fn(*mut ibv_context) -> *mut ibv_pd;
        ibv_dealloc_pd @ "IBVERBS_1.1": fn(*mut ibv_pd) -> c_int;
        ibv_reg_mr_iova2 @ "IBVERBS_1.8":
            fn(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
        ibv_dereg_mr @ "IBVERBS_1.1": fn(*mut ibv_mr) -> c_int;
        ibv_create_comp_channel @ "IBVERBS_1.0": fn(*mut ibv_context) -> *mut ibv_comp_channel;
        ibv_destroy_comp_channel @ "IBVERBS_1.0": fn(*mut ibv_comp_channel) -> c_int;
        ibv_create_cq @ "IBVERBS_1.1":
            fn(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
        ibv_destroy_cq @ "IBVERBS_1.1": fn(*mut ibv_cq) -> c_int;
        ibv_get_cq_event @ "IBVERBS_1.1":
            fn(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events @ "IBVERBS_1.1": fn(*mut ibv_cq, c_uint);
        ibv_create_srq @ "IBVERBS_1.1": fn(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        ibv_destroy_srq @ "IBVERBS_1.1": fn(*mut ibv_srq) -> c_int;
        ibv_create_qp @ "IBVERBS_1.1": fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
        ibv_modify_qp @ "IBVERBS_1.1": fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
        ibv_destroy_qp @ "IBVERBS_1.1": fn(*mut ibv_qp) -> c_int;
        ibv_create_ah @ "IBVERBS_1.1": fn(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
        ibv_destroy_ah @ "IBVERBS_1.1": fn(*mut ibv_ah) -> c_int;
        ibv_attach_mcast @ "IBVERBS_1.1": fn(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
        ibv_detach_mcast @ "IBVERBS_1.1": fn(*mut ibv_qp, *const ibv_gid, u16) -> c_int;
    }
    optional {
        ibv_reg_dmabuf_mr @ "IBVERBS_1.12":
            fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
        ibv_is_fork_initialized @ "IBVERBS_1.13": fn() -> u32;
        ibv_query_qp_data_in_order @ "IBVERBS_1.14": fn(*mut ibv_qp, u32, u32) -> c_int;
    }
}

library! {
    /// The functions of libmlx5.
    struct Mlx5 = "libmlx5.so.1";
    required {
        mlx5dv_is_supported @ "MLX5_1.8": fn(*mut ibv_device) -> bool;
        mlx5dv_create_qp @ "MLX5_1.3":
            fn(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut mlx5dv_qp_init_attr) -> *mut ibv_qp;
        mlx5dv_init_obj @ "MLX5_1.2": fn(*mut mlx5dv_obj, u64) -> c_int;
        mlx5dv_get_clock_info @ "MLX5_1.4": fn(*mut ibv_context, *mut mlx5dv_clock_info) -> c_int;
    }
    optional {}
}

library! {
    /// The functions of librdmacm. Each `int` is 0, or -1 with `errno` set.
    struct RdmaCm = "librdmacm.so.1";
    required {
        rdma_create_event_channel @ "RDMACM_1.0": fn() -> *mut rdma_event_channel;
        rdma_destroy_event_channel @ "RDMACM_1.0": fn(*mut rdma_event_channel);
        rdma_get_cm_event @ "RDMACM_1.0":
            fn(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        rdma_ack_cm_event @ "RDMACM_1.0": fn(*mut rdma_cm_event) -> c_int;
        rdma_create_id @ "RDMACM_1.0":
            fn(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
        rdma_destroy_id @ "RDMACM_1.0": fn(*mut rdma_cm_id) -> c_int;
        rdma_migrate_id @ "RDMACM_1.0": fn(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
        rdma_set_option @ "RDMACM_1.0":
            fn(*mut rdma_cm_id, c_int, c_int, *mut c_void, usize) -> c_int;
        rdma_bind_addr @ "RDMACM_1.0": fn(*mut rdma_cm_id, *mut sockaddr) -> c_int;
        rdma_listen @ "RDMACM_1.0": fn(*mut rdma_cm_id, c_int) -> c_int;
        rdma_resolve_addr @ "RDMACM_1.0":
            fn(*mut rdma_cm_id, *mut sockaddr, *mut sockaddr, c_int) -> c_int;
        rdma_resolve_route @ "RDMACM_1.0": fn(*mut rdma_cm_id, c_int) -> c_int;
        rdma_connect @ "RDMACM_1.0": fn(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        rdma_accept @ "RDMACM_1.0": fn(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        rdma_reject @ "RDMACM_1.0": fn(*mut rdma_cm_id, *const c_void, u8) -> c_int;
        rdma_init_qp_attr @ "RDMACM_1.2":
            fn(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
        rdma_establish @ "RDMACM_1.2": fn(*mut rdma_cm_id) -> c_int;
        rdma_disconnect @ "RDMACM_1.0": fn(*mut rdma_cm_id) -> c_int;
        rdma_join_multicast_ex @ "RDMACM_1.1":
            fn(*mut rdma_cm_id, *mut rdma_cm_join_mc_attr_ex, *mut c_void) -> c_int;
        rdma_leave_multicast @ "RDMACM_1.0": fn(*mut rdma_cm_id, *mut sockaddr) -> c_int;
    }
    optional {}
}
