// Finds out, without risk of a hang, whether a work-group with LOCAL_BYTES fits on every unit at once.
#include "grid_barrier.cl"

// words[1] counts the groups that met all the others.
KERNEL count_resident(REGION(words)) {
  local volatile uint ballast[LOCAL_BYTES / 4];
  if (get_local_id(0) != 0) return;
  ballast[get_group_id(0)] = meet_other_groups(AT(uint, words), 1, 1 << 16);
  atomic_add(AT(uint, words) + 1, ballast[get_group_id(0)]);
}
