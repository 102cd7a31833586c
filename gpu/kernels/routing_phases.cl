// Routing and sorting, each as a launch of its own.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif
#include "bind.cl"
#include "route.cl"
#include "sort_choices.cl"

// A work-group for each row.
KERNEL route_rows(Route route, REGION(logits), REGION(bias), REGION(choices), REGION(weights), REGION(scales)) {
  local RouteMemory memory;
  route.at[kRouteLogits] = ADDRESS(logits);
  route.at[kRouteBias] = ADDRESS(bias);
  route.at[kRouteChoices] = ADDRESS(choices);
  route.at[kRouteWeights] = ADDRESS(weights);
  route.at[kRouteScales] = ADDRESS(scales);
  route_row(&route, get_group_id(0), &memory);
}

// One work-group.
KERNEL sort_all_choices(SORT_PARAMETERS) {
  local int4 counts[kMostExperts / 4];
  BIND_SORT();
  sort_choices(&sort, counts);
}
