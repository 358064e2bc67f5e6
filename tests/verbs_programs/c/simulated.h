#pragma once
#include "rig.h"

// Moves a few pages, and checks them.
void still_works(struct pair *pair);

// commands.c
void malformed_writes(void), malformed_ioctls(void), random_commands(void);

// strictness.c
void card_limits(void), keys_come_back(void), stale_keys(void), fresh_keys(void);
