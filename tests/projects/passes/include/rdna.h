#define BONUS 1
