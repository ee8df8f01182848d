"""Many texts: workers that compute them, and the stream or folder that receives them."""
