from hypothesis import strategies as st

JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3
)
WORDS = st.integers(0, 4) | st.integers(0, (1 << 64) - 1) | st.just((1 << 64) - 1)
