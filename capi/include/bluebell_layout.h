// What the headers from `bluebell header` have in common: how a layout is described, and how it is checked.
#ifndef BLUEBELL_LAYOUT_H
#define BLUEBELL_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

// A layout or a message set. A generated header has one for each of its types, called `NAME_layout`.
typedef struct bluebell_layout {
  // What `layout!` takes, or null for a type that needs none.
  const char *declarations;
  // The type, such as "Order" or "[u64; 4]".
  const char *name;
  // Zero for a set, or to leave it unchecked.
  uint64_t fingerprint;
  // Of the layout, or of a set's longest kind.
  size_t size;
} bluebell_layout;

__extension__ typedef __int128 bluebell_i128;
__extension__ typedef unsigned __int128 bluebell_u128;

#ifdef __cplusplus

#include <type_traits>

namespace bluebell {
// Gives a type's layout. Generated headers specialise it.
template <class T> struct traits;
} // namespace bluebell

#define BLUEBELL_CONSTANT inline constexpr
#define BLUEBELL_FUNCTION constexpr
#define BLUEBELL_GLOBAL(Type) ::Type
#define BLUEBELL_ASSERT static_assert
#define BLUEBELL_ALIGNMENT alignof
#define BLUEBELL_POINTS(pointer, Pointer) std::is_same<decltype(pointer), Pointer>::value
#define BLUEBELL_NULL(Type) static_cast<Type *>(nullptr)
#define BLUEBELL_TRAITS(Type)                                                                                          \
  template <> struct bluebell::traits<::Type> {                                                                        \
    static constexpr const bluebell_layout *layout = &Type##_layout;                                                   \
    static constexpr bool is_set = false;                                                                              \
  };
#define BLUEBELL_SET_TRAITS(Type)                                                                                      \
  template <> struct bluebell::traits<::Type> {                                                                        \
    static constexpr const bluebell_layout *layout = &Type##_layout;                                                   \
    static constexpr bool is_set = true;                                                                               \
    static constexpr size_t size(uint16_t tag) { return Type##_size(tag); }                                            \
  };

#else

#define BLUEBELL_CONSTANT __attribute__((unused)) static const
#define BLUEBELL_FUNCTION static inline
#define BLUEBELL_GLOBAL(Type) Type
#define BLUEBELL_ASSERT _Static_assert
#define BLUEBELL_ALIGNMENT _Alignof
#define BLUEBELL_POINTS(pointer, Pointer) _Generic(pointer, Pointer: 1, default: 0)
#define BLUEBELL_NULL(Type) ((Type *)0)
#define BLUEBELL_TRAITS(Type)
#define BLUEBELL_SET_TRAITS(Type)

#endif

#define BLUEBELL_CHECK_SIZE(Type, size, alignment)                                                                     \
  BLUEBELL_ASSERT(sizeof(Type) == (size) && BLUEBELL_ALIGNMENT(Type) == (alignment), #Type " is not as declared")
#define BLUEBELL_CHECK_TYPE(Type, Pointer)                                                                             \
  BLUEBELL_ASSERT(BLUEBELL_POINTS(BLUEBELL_NULL(Type), Pointer), #Type " is not as declared")
#define BLUEBELL_CHECK_FIELD(Type, field, offset, Pointer)                                                             \
  BLUEBELL_ASSERT(offsetof(Type, field) == (offset) && BLUEBELL_POINTS(&BLUEBELL_NULL(Type)->field, Pointer),          \
                  #Type "." #field " is not as declared")

#endif
