// What a request that pools tells the runner, beside its tokens.
#pragma once

namespace windlass {

struct PoolingParams {
  int second_text = 0;   // where the second text of a pair begins, which has token type 1; 0 if there is none
  int first_pooled = 0;  // the tokens before it are read, but left out of the pool
};

}  // namespace windlass
